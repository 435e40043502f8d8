"""Who is at the other end of a link: keys, certificates and their checks."""
