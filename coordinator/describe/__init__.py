"""`collab-pac describe`: a first look at the sites' tables."""
