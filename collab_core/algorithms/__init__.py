"""Algorithms. They do no I/O: each yields waves of queries and is sent the replies."""
