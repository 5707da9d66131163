"""Only for `cimport`: see `cells.pxd`."""
