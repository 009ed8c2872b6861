"""The weighting layer: from each model's answer to one explanation."""
