"""How `adaptive` decides what to ask next. It affects the cost, never the guarantee."""
