"""Only for `cimport`: see `headers.pxd`."""
