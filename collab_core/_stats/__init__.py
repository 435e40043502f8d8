"""The certificate: sequential tests, and the delta account that pays for them."""
