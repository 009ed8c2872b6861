"""Torch's and Pyro's distributions, drawn from shared noise and read in ways that batch."""
