"""Kafka as a destination: messages, and the mark of how far they go, are committed in one transaction."""

from tailrace.sinks.kafka.sink import KafkaSink

__all__ = ["KafkaSink"]
