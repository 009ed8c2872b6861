"""Conditioning any program, by sequential Monte Carlo."""
