"""What counts of mistakes prove, and forecasts of what a test will cost."""
