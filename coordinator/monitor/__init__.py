"""Watching a model that is in use."""
