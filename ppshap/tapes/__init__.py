"""Recording the torch operations of one run, and replaying them on many draws at once."""
