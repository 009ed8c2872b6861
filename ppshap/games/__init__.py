"""What estimators know of a question: players, and what their coalitions are worth."""
