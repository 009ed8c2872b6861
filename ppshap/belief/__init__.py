"""Weighing graphs and programs by data, and drawing their parameters."""
