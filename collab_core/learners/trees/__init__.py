"""The `trees` learner: scikit-learn's ensembles, exported as plain data."""
