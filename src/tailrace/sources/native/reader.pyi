"""Only for `cimport`: see `reader.pxd`."""
