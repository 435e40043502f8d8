"""The `collab-pac` command: learns a model across sites and certifies it.

Every module is private. docs/development.md says what is supported.
"""
