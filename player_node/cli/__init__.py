"""The commands of `collab-node`."""
