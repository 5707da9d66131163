"""Only for `cimport`: see `text.pxd`."""
