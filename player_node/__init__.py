"""The `collab-node` command: serves one site's table."""
