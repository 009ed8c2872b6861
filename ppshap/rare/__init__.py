"""Finding the rare events of a recorded program, from its thresholds."""
