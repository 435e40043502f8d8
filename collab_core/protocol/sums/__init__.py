"""Sums over rows, from which a model can be fitted without seeing one. They need only NumPy."""
