"""Only for `cimport`: see `mariadb.pxd`."""
