"""Labels on demand: asking a site's people for the labels that a run needs."""
