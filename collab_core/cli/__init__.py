"""What both commands do alike at the terminal."""
