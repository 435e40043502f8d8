"""Where `adaptive` draws, and how much. It affects the cost, and never the guarantee."""
