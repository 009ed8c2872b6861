"""Ways to evaluate a payoff. `choice.py` lists them in order of preference."""
