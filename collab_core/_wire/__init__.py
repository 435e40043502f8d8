"""Protobuf and gRPC: the generated stubs, the codecs and the channel options."""
