"""What a run found: its files, its words, its report, and predicting with its model."""
