"""Reads the last committed mark back from the end of the progress topic."""

from __future__ import annotations

import time

from confluent_kafka import Consumer, KafkaError, KafkaException, TopicPartition

from tailrace.sinks.kafka.link import TICK, Link
from tailrace.sinks.kafka.settings import Settings
from tailrace.sinks.kafka.topics import Obstacle, no_progress

_FIRST_LOOK = 16


class Progress:
    """Connects in the background from when it is made."""

    def __init__(self, settings: Settings) -> None:
        self._settings, self._link = settings, Link(settings)
        self._link.reached = True
        self._consumer = self._link.client(Consumer, settings.for_consumer())

    def last(self, end: int) -> bytes | None:
        """`end` must have been asked for after earlier writers were fenced."""
        start, span = end, _FIRST_LOOK
        while start:
            start, span = max(0, end - span), span * 16
            try:
                if marks := self._read(start, end):
                    return marks[-1]
            except KafkaException as error:
                raise self._link.failure(error.args[0], "reading the progress topic") from None
        return None

    def close(self) -> None:
        self._consumer.close()

    def _read(self, start: int, end: int) -> list[bytes | None]:
        """Another sink's open transaction hides all that follows it, so an earlier end is waited out."""
        settings, marks = self._settings, []
        # Assigned a topic that it does not know, an idle client waits a second before it looks it up.
        self._consumer.list_topics(settings.progress_topic, settings.timeout)
        self._consumer.assign([TopicPartition(settings.progress_topic, 0, start)])
        deadline = time.monotonic() + settings.timeout
        while time.monotonic() < deadline:
            message = self._consumer.poll(TICK)
            self._link.check()
            if message is None:
                continue
            error, offset = message.error(), message.offset() or 0
            if error is None:
                deadline = time.monotonic() + settings.timeout
                if message.key() == settings.progress_key:
                    marks.append(message.value())
            elif error.code() == KafkaError.TOPIC_AUTHORIZATION_FAILED:
                raise no_progress(settings, Obstacle("this user may not read the topic", ""))
            elif error.code() != KafkaError._PARTITION_EOF:  # such as about the group, which is not used
                continue
            if offset >= end:
                return marks
        raise self._link.silence(f"reading {settings.progress_topic}, where a transaction may be open")
