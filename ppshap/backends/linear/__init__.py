"""Linear models, exactly."""
