"""The `linear` and `spline` learners, which train from rows or from sums."""
