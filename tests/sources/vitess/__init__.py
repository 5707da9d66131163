"""A package, so that its tests share one cluster and it stops when they are done."""
