"""The `collab-pac` command: learns a model across sites and certifies it."""
