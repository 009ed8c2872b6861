"""Reading tree ensembles, to predict and to find their Shapley values without their libraries."""
