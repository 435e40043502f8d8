"""Rows in memory, sets of their positions, and seeds."""
