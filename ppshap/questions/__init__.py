"""Reading the rows, and refusing a question that a model cannot answer."""
