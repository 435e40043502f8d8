"""What the coordinator and the nodes share. docs/contributing/architecture.md has the map."""
