"""An HTTP endpoint as a destination: batches of JSON, in order, each acknowledged before the next."""

from tailrace.sinks.webhook.sink import WebhookSink

__all__ = ["WebhookSink"]
