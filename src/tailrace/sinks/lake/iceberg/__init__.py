"""Iceberg format version 2, in a folder or a catalog, as far as the lake algorithm needs it."""
