"""The sums that a site may be asked for. None of them knows of noise or masks."""
