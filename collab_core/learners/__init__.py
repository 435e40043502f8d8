"""Rows or sums in, a plain-data model out."""
