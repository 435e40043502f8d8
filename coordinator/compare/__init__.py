"""`collab-pac compare`: many runs over the same sites, to measure what each algorithm costs."""
