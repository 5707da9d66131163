"""One algorithm for snapshot, repair and verify: learn a table's exact content, then compare it."""
