"""The `trees` learner: from released rows by scikit-learn, or from totals."""
