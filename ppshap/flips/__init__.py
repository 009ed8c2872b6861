"""Replaying a tape with each player of a coalition flipped in or out."""
