"""The certificate: tests on fresh rows, and the delta account that pays for them."""
