"""What may be asked of a site and what it answers, with the protobuf form of each."""
