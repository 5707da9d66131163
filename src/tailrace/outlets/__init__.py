"""Reading the journal as messages, with no Spark: the work that sinks, `tail` and the gateway share."""
