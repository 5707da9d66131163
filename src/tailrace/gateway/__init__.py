"""A read-only Kafka endpoint over the journal."""
