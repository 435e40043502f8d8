"""The coordinator's side of the protocol: asking, and counting what it costs."""
