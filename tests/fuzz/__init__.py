"""Damaged input for every decoder. `make fuzz` runs it at length under AddressSanitizer."""
