"""Replaying a recorded program on batches."""
