"""What a coalition is worth: the world that it stands for. `choices.py` lists them by name."""
