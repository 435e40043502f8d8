"""A codebook, which states how a study's columns are read."""
