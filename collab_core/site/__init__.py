"""The site's side of the protocol: answering, within what the owner allows."""
