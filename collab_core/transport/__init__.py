"""gRPC: addresses, channels, refusals and mutual TLS."""
