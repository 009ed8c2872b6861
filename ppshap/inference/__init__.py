"""Conditional expectations, on plain tensors."""
