"""A user's own Python class as a sink. See docs/producers.md."""

from tailrace.sinks.producer.sink import ProducerSink

__all__ = ["ProducerSink"]
