"""The entry points: they check a question, and put payoffs, estimators and results together."""
