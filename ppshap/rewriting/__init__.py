"""Rewriting ordinary Python, with its branches and NumPy calls, as a twin in plain torch."""
