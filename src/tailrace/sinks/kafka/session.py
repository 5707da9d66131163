"""A transactional producer from the moment when it has fenced all others."""

from __future__ import annotations

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager, suppress

from confluent_kafka import KafkaError, KafkaException, Message, Producer

from tailrace.model.errors import Fenced, TailraceError, Unavailable
from tailrace.sinks.kafka.link import TICK, Link
from tailrace.sinks.kafka.progress import Progress
from tailrace.sinks.kafka.settings import Settings
from tailrace.sinks.kafka.topics import Topics

_BRIEFLY = 3.0  # seconds for what may as well fail


class Session:
    def __init__(self, settings: Settings, topics: Topics) -> None:
        self._settings = settings
        self.link = Link(settings)
        self.link.reached = True  # `topics` finds out if not
        self.failed: list[Message] = []
        self.began: float | None = None  # when the open transaction did
        failed = self.failed
        reports = {"on_delivery": lambda _, message: failed.append(message)}
        self.producer = self.link.client(Producer, settings.for_producer() | reports)
        with closing(Progress(settings)) as progress:
            topics.progress()
            self._fence()
            # The earlier writer's last transaction is now committed or aborted, and its marker is written.
            self.mark = progress.last(topics.end(settings.progress_topic))

    def is_current(self) -> bool:
        """Whether no writer has come since, so that `mark` is still the last.

        Only a write tells, so this opens a transaction with that mark once more.
        """
        with suppress(TailraceError), self.explained("resuming"):
            self.begin()
            self.put(self.mark)
            return not self.producer.flush(min(_BRIEFLY, self._settings.timeout)) and not self.failed
        return False

    def begin(self) -> None:
        if self.began is None:
            self.producer.begin_transaction()
            self.began = time.monotonic()

    def put(self, mark: bytes | None) -> None:
        self.producer.produce(self._settings.progress_topic, mark, self._settings.progress_key, 0)

    def flush(self) -> None:
        """Wait until every message is stored or in `failed`, for as long as that makes headway."""
        waiting, deadline = -1, 0.0
        while left := self.producer.flush(TICK):
            self.link.check()
            if waiting < 0 or left < waiting:
                waiting, deadline = left, time.monotonic() + self._settings.timeout
            elif time.monotonic() > deadline:
                raise self.link.silence("taking messages")

    def commit(self, mark: bytes) -> None:
        """If this fails, the outcome is unknown until the next session reads the mark."""
        with self.explained("committing"):
            self.producer.commit_transaction(self._settings.timeout)
        self.mark, self.began = mark, None

    def close(self) -> None:
        """An open transaction would hold up consumers until the next writer or its timeout."""
        if self.began is not None:
            with suppress(KafkaException), _untangled():
                self.producer.abort_transaction(min(_BRIEFLY, self._settings.timeout))
        with suppress(KafkaException), _untangled():
            self.producer.purge(blocking=False)
            self.producer.poll(0)
        del self.producer

    @contextmanager
    def explained(self, doing: str) -> Iterator[None]:
        try:
            with _untangled():
                yield
        except KafkaException as error:
            raise self.failure(error.args[0], doing) from None

    def failure(self, error: KafkaError, doing: str) -> TailraceError:
        if error.code() == KafkaError._FATAL:  # which says only that there was one: polling raises it
            try:
                with _untangled():
                    self.producer.poll(TICK)
            except KafkaException as fatal:
                error = fatal.args[0]
        failure, limit = self.link.failure(error, doing), self._settings.transaction_seconds
        # The coordinator ends a late transaction by fencing its producer.
        if isinstance(failure, Fenced) and self.began and time.monotonic() - self.began >= limit:
            return Unavailable(
                f"A transaction on {self.link.name} took more than {limit:g} s, and was aborted",
                "If that happens again, raise transaction.timeout.ms under 'properties'.",
            )
        return failure

    def _fence(self) -> None:
        deadline, doing = time.monotonic() + self._settings.timeout, "starting transactions"
        with self.explained(doing):
            # With no connection up, the client would wait half a second. The first is dropped once used.
            for _ in range(2):
                self.producer.list_topics(self._settings.progress_topic, self._settings.timeout)
            while True:
                try:
                    return self.producer.init_transactions(TICK * 5)
                except KafkaException as error:
                    if not error.args[0].retriable():
                        raise
                self.producer.poll(0)
                self.link.check()
                if time.monotonic() > deadline:
                    raise self.link.silence(doing)


@contextmanager
def _untangled() -> Iterator[None]:
    """The client goes on calling callbacks once it has raised a fatal error, and Python objects to that."""
    try:
        yield
    except SystemError as error:
        cause: BaseException | None = error
        while cause and not isinstance(cause, KafkaException):
            cause = cause.__cause__
        raise cause or KafkaException(KafkaError(KafkaError._FAIL, "the producer has stopped")) from None
