"""From a game and an index to values and their errors."""
