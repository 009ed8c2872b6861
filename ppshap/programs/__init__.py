"""Running users' Pyro programs. No other package touches Pyro's handlers."""
