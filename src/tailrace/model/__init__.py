"""The values and protocols that every other package shares. Imports none of them."""
