"""Cython that every source's decoder is made of. The `.pxd` files are the interface."""
