"""The commands of `collab-pac`."""
