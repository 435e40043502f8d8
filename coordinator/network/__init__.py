"""Carrying requests to players: in memory, or over gRPC to nodes that listen or dial in."""
