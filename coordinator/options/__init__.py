"""What a user asks of a run, and where its sites are."""
