"""The destinations: a `model.sink.Sink` takes tables, and a `model.stream.StreamSink` takes messages."""
