"""The `collab-node` command: serves one site's table.

Every module is private. docs/development.md says what is supported.
"""
