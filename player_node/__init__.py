"""The `collab-node` command: serves one site's table.

Every module is private. The supported interface is the two commands, their files and the protos.
"""
