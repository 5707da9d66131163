"""Hands records to the producer a window at a time, and commits them with the mark.

A window is what may be unacknowledged at once. It bounds the memory, and its records are kept so that a
refusal can be traced to one of them. A broker refuses whole batches for their size, so a record that may be
too large has a window to itself, and no window has more for a topic than that topic takes in one batch.
"""

from __future__ import annotations

import time
from collections import deque
from collections.abc import Callable
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, starmap

import numpy as np
import pyarrow.compute as pc
from confluent_kafka import KafkaError, KafkaException, Message
from numpy.typing import NDArray

from tailrace.model.errors import Fenced, TailraceError, Unavailable
from tailrace.model.stream import Messages
from tailrace.sinks.kafka.records import OVERHEAD, headers_of, partitions_of, sizes_of
from tailrace.sinks.kafka.refusals import TOO_LARGE, Run, blame, code_of, suspects_among
from tailrace.sinks.kafka.registry import SchemaRegistry
from tailrace.sinks.kafka.session import Session
from tailrace.sinks.kafka.settings import Settings
from tailrace.sinks.kafka.topics import Facts, Obstacle, Topics, no_progress

COMMIT_SECONDS = 5.0
COMMIT_BYTES = 128 << 20
WINDOW = 16 << 20


@dataclass(slots=True)
class Clients:
    """What outlives a plan."""

    settings: Settings
    topics: Topics
    registry: SchemaRegistry | None
    session: Session | None = None

    def end_session(self) -> None:
        if self.session:
            self.session.close()
            self.session = None


class KafkaWriter:
    def __init__(self, clients: Clients, keep: Callable[[Clients], None]) -> None:
        self._clients, self._keep = clients, keep
        self._settings, self._topics = clients.settings, clients.topics
        self.registry = clients.registry
        self._window: list[Run] = []
        self._used = 0.0  # the share of the window
        self._bytes = 0  # since the last commit
        self._closed = False

    @property
    def _session(self) -> Session:
        assert self._clients.session, "claim comes first"
        return self._clients.session

    def claim(self) -> bytes | None:
        if not (self._clients.session and self._session.is_current()):
            self._start_again()
        return self._session.mark

    def write(self, messages: Messages) -> None:
        records = messages.records
        if not len(records):
            return
        coded = records["topic"].combine_chunks().dictionary_encode()
        names, codes = coded.dictionary.to_pylist(), coded.indices.to_numpy()
        found = self._topics.ensure(names, messages.stretch.source if messages.stretch else "")
        if (own := self._settings.progress_topic) in found:
            found[own] = Obstacle(
                f"the topic {own} is this sink's 'progress_topic'", "Rename one of the two."
            )
        each = [found[name] for name in names]
        barred = np.array([isinstance(facts, Obstacle) for facts in each])[codes]
        count = int(barred.argmax()) if barred.any() else len(records)
        usable = [facts if isinstance(facts, Facts) else Facts(1) for facts in each]

        sizes = sizes_of(records)
        shares = np.cumsum(np.append(0, self._shares(sizes, codes, usable)))
        topics, partitions = np.array(names, object)[codes], partitions_of(records, codes, usable)
        start = 0
        while start < count:
            stop = min(count, int(np.searchsorted(shares, shares[start] + 1 - self._used, "right")) - 1)
            if stop > start or not self._window:
                stop = max(stop, start + 1)
                self._used += shares[stop] - shares[start]
                self._produce(Run(messages, start, stop), topics[start:stop], partitions[start:stop])
                start = stop
            if start < count:
                self._drain()
        self._bytes += int(sizes.sum())
        if count < len(records):
            self._drain()  # an earlier record may be refused too
            obstacle = each[codes[count]]
            assert isinstance(obstacle, Obstacle)
            raise messages.refusal(count, obstacle.cause, obstacle.remedy)

    def due(self, whole: bool) -> bool:
        if self._session.began is None:
            return False
        age = time.monotonic() - self._session.began
        late = age >= self._settings.transaction_seconds / 2
        return late or (whole and (age >= COMMIT_SECONDS or self._bytes >= COMMIT_BYTES))

    def commit(self, mark: bytes) -> None:
        try:
            self._session.begin()
            self._session.put(mark)
        except KafkaException as error:
            raise self._failure(error.args[0]) from None
        self._drain()
        self._session.commit(mark)
        self._bytes = 0

    def abort(self) -> None:
        """With a new producer: a refused batch leaves a gap in the old one's sequence numbers."""
        mark = self._session.mark
        self._start_again()
        if self._session.mark != mark:
            self._clients.end_session()
            raise Fenced(f"Another writer has committed as {self._settings.transactional_id}")

    def close(self) -> None:
        if self._closed:
            return
        self._closed, session = True, self._clients.session
        if session and session.began is None:
            self._keep(self._clients)
        else:
            self._clients.end_session()

    def _start_again(self) -> None:
        self._window, self._used, self._bytes = [], 0.0, 0
        self._clients.end_session()
        self._topics.forget()  # another writer may have seen more partitions, and keys must not move back
        self._clients.session = Session(self._settings, self._topics)

    def _shares(
        self, sizes: NDArray[np.int64], codes: NDArray[np.int32], topics: list[Facts]
    ) -> NDArray[np.float64]:
        """How much of a window each record takes."""
        batch = self._settings.batch_size
        limits = np.array([facts.largest or batch + OVERHEAD for facts in topics])
        rooms = np.where(limits < batch + OVERHEAD, limits, WINDOW)
        alone = sizes > np.minimum(limits, self._settings.largest)[codes]
        return np.where(alone, 1.0, np.minimum(sizes / rooms[codes], 1.0))

    def _produce(self, run: Run, topics: NDArray[np.object_], partitions: NDArray[np.int64]) -> None:
        self._window.append(run)
        records = run.records
        values, keys = (records[name].to_numpy(zero_copy_only=False).tolist() for name in ("value", "key"))
        rows = zip(topics.tolist(), values, keys, partitions.tolist(), strict=True)
        produce, done = self._session.producer.produce, 0
        try:
            self._session.begin()
            for row, headers in headers_of(records):
                deque(starmap(produce, islice(rows, row - done)), 0)
                produce(*next(rows), headers=headers)
                done = row + 1
            deque(starmap(produce, rows), 0)  # a loop that runs in C
        except KafkaException as error:
            if error.args[0].code() in TOO_LARGE and len(records) == 1:
                cause = f"a message for the topic {topics[0]} is larger than the client's limit"
                remedy = "Raise message.max.bytes under 'properties', and the limits of the brokers."
                raise run.messages.refusal(run.start, cause, remedy) from None
            raise self._failure(error.args[0]) from None

    def _drain(self) -> None:
        with self._session.explained("taking messages"):
            self._session.flush()
        if self._session.failed:
            raise self._failure(None)
        self._window, self._used = [], 0.0

    def _failure(self, raised: KafkaError | None) -> TailraceError:
        """Once one message has failed, the client only says that it takes no more."""
        session, settings = self._session, self._settings
        with session.explained("taking messages"):
            session.flush()
            session.producer.poll(0)
        names = {name for run in self._window for name in pc.unique(run.records["topic"]).to_pylist()}
        topics = self._topics.describe([*names, settings.progress_topic])
        if isinstance(progress := topics.get(settings.progress_topic), Obstacle):
            return no_progress(settings, progress)
        window, failed = self._window, session.failed
        suspects = suspects_among(failed, topics)
        culprit = suspects[0] if len(suspects) == 1 else self._narrow_down(suspects)
        if refused := blame(window, failed, culprit, topics):
            return refused
        if suspects and code_of(suspects[0]) in TOO_LARGE:
            facts = topics.get(topic := suspects[0].topic() or "")
            known = isinstance(facts, Facts) and facts.largest  # so it was lowered, and the next try knows
            return (Unavailable if known else TailraceError)(
                f"A batch of messages is too large for the topic {topic}",
                "Allow DescribeConfigs on it, or set the property batch.size below its max.message.bytes.",
            )
        purged = (KafkaError._PURGE_QUEUE, KafkaError._PURGE_INFLIGHT)
        own = (message.error() for message in failed if code_of(message) not in purged)
        error = next(own, None) or raised or failed[0].error()
        assert error is not None
        return self._session.failure(error, "taking messages")

    def _narrow_down(self, suspects: list[Message]) -> Message | None:
        """The first that is refused on its own. They are sent again in transactions that never commit."""
        count, spoilt = len(suspects) // 2, True
        while suspects:
            if spoilt:
                self.abort()
            session, some = self._session, suspects[:count]
            with session.explained("looking for a refused message"):
                session.begin()
                with suppress(KafkaException):  # once one has failed
                    for each in some:
                        session.producer.produce(
                            each.topic() or "", each.value(), each.key(), each.partition() or 0
                        )
                session.flush()
            if not (spoilt := bool(session.failed)):
                suspects = suspects[count:]
            elif code_of(some[0]) not in map(code_of, session.failed):
                return None
            elif len(some) == 1:
                return some[0]
            else:
                count = len(some) // 2
        return None
