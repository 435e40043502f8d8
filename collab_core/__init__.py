"""What the coordinator and the nodes share. docs/architecture.md has the map."""
