"""Answers by brute force, for the tests and benchmarks. They are not installed."""
