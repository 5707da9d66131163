"""Change data capture on Spark."""
