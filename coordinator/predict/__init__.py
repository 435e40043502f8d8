"""A saved model, and scoring new rows with it."""
