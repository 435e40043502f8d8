"""One run, from its settings to its folder: on nodes, or on sites that are simulated here."""
