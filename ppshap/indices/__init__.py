"""How coalitions are weighted."""
