"""What a model predicts, and what it means for a prediction to be good."""
