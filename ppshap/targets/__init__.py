"""What is explained: a site's outcome, or a predictor's prediction."""
