"""Models as plain data. Prediction needs only NumPy."""
