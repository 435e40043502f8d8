"""What the coordinator and the nodes share.

Every module is private. The supported interface is the two commands, their files and the protos.
"""
