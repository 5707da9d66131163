"""One package per kind of destination. Each implements `tailrace.model.sink.Sink`."""
