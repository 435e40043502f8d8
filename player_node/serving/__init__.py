"""A player over gRPC, on a port of its own or by dialling out."""
