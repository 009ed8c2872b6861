"""The door: rows, targets and models as users have them become one interface each."""
