"""The stopping policies: when a run trains, attempts and ends."""
