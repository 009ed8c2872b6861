"""Learning each node's mechanism from a table."""
