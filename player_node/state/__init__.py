"""A node's state folder: its ledger, and how that knows the table's rows."""
