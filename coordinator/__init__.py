"""The `collab-pac` command: learns a model across sites and certifies it.

Every module is private. The supported interface is the two commands, their files and the protos.
"""
