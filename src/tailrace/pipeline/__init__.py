"""Everything that touches Spark: the session, the `tailrace` data source, and the jobs of a run."""
