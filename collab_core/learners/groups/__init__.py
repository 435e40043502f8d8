"""Fitting a group of sites together, and judging that fit on its training rows."""
