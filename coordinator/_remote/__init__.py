"""Reaching nodes over gRPC: those that listen, and those that dial in."""
