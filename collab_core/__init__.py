"""What the coordinator and the nodes share.

Every module is private. docs/development.md says what is supported.
"""
