"""A run over sites that are simulated on this machine."""
