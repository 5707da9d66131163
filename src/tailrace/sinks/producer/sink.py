"""Gathers stretches into whole transactions, and hands them to the user's class."""

from __future__ import annotations

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from datetime import UTC, datetime, timedelta

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.producer import Change, ChangeRefused, Producer
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.model.stream import Messages, Refused, Registry
from tailrace.model.style import Style
from tailrace.sinks.producer.changes import Run
from tailrace.sinks.producer.code import Code
from tailrace.sinks.producer.shelf import Shelf, Shelved

log = logging.getLogger(__name__)

FLUSH_BYTES = 32 << 20
_FORMATS = ("debezium", "maxwell", "flat")
_EPOCH = datetime.fromtimestamp(0, UTC)


class ProducerSink:
    at_driver = False

    def __init__(self, spec: SinkSpec) -> None:
        self._code = Code.of(spec)
        self.style = Style("", schema_topic=False).with_options(
            f"Sink {spec.name}", spec.options, spec.policy.routes, ("options", "folder"), _FORMATS
        )

    def check(self) -> Sequence[Finding]:
        try:
            self._code.options()
            self._code.load()
        except TailraceError as error:
            return [Finding(error.cause, error.remedy or "Correct that, or install what it needs.")]
        return []

    def open(self) -> ProducerWriter:
        return ProducerWriter(self._code, self.style)


class ProducerWriter:
    registry: Registry | None = None

    def __init__(self, code: Code, style: Style) -> None:
        self._code, self._style = code, style
        self._producer: Producer | None = None  # only once there is something to write
        self._shelf = Shelf()
        self._unfinished: Shelved | None = None
        self._unflushed = False
        # For each table since the last flush, by what a `Change` tells of it: its lowest number.
        self._tables: dict[tuple[str, str, str], tuple[str, TableId, int]] = {}

    def claim(self) -> None:
        return None

    def write(self, messages: Messages) -> None:
        stretch, run = messages.stretch, Run(messages, self._style)
        assert stretch is not None
        if stretch.begins:
            self._finish()
        if spans := run.spans():
            index = self._shelf.add(run)
            for source in run.sources.values():
                table = source.strand.table
                known = (stretch.track, table, source.strand.number)
                self._tables.setdefault((source.prefix, table.database, table.name), known)
            ids = stretch.transactions["id"].to_pylist()
            times = stretch.transactions["commit_time"].cast("int64").fill_null(stretch.time).to_pylist()
            snapshot = any(strand.snapshot for strand in stretch.strands)
            for span in spans:
                going, name = self._unfinished, ids[span.transaction]
                if going is None or span is not spans[0] or (span.changes and going.id != name):
                    self._finish()
                    time = _EPOCH + timedelta(microseconds=times[span.transaction])
                    going = self._unfinished = Shelved(name, time, stretch.source, snapshot, self._shelf)
                going.spans.append((index, span))
        if stretch.ends:
            self._finish()

    def due(self, whole: bool) -> bool:
        return whole and self._shelf.size >= FLUSH_BYTES

    def commit(self, mark: bytes) -> None:
        self._finish()
        if self._unflushed:
            with self._calling("flush") as producer:
                producer.flush()
        self._forget()

    def abort(self) -> None:
        self.close()  # a new instance has none of the old one's buffers

    def close(self) -> None:
        producer, self._producer = self._producer, None
        try:
            if producer is not None:
                with self._code.running("close"):
                    producer.close()
        except TailraceError as error:  # what was flushed stands, and an earlier failure matters more
            log.warning("%s", error)
        finally:
            self._forget()

    def _forget(self) -> None:
        self._shelf.clear()
        self._shelf, self._unfinished, self._unflushed, self._tables = Shelf(), None, False, {}

    def _finish(self) -> None:
        transaction, self._unfinished = self._unfinished, None
        if transaction is not None:
            self._unflushed = True
            with self._calling("write") as producer:
                producer.write(transaction)

    @contextmanager
    def _calling(self, method: str) -> Iterator[Producer]:
        if self._producer is None:
            made, options = self._code.load(), self._code.options()
            with self._code.running("open"):
                producer = made()
                producer.open(options)
            self._producer = producer
        try:
            with self._code.running(method, refusable=True):
                yield self._producer
        except ChangeRefused as refusal:
            raise self._refused(refusal) from None

    def _refused(self, refusal: ChangeRefused) -> TailraceError:
        change, reason = refusal.change, self._code.told(str(refusal))
        if isinstance(change, Change):
            prefix = change.id.removesuffix(str(change.number))
            known = self._tables.get((prefix, change.database, change.table_name))
            if known and change.number >= known[2]:
                cause = f"the producer {self._code} refused the change {change.id}: {reason}"
                remedy = "Put the producer or its destination right."
                return Refused(cause, remedy, change.topic, known[0], known[1], change.number)
        return Unavailable(
            f"The producer {self._code} refused something that is no change since its last flush: {reason}",
            "Raise ChangeRefused(change, reason) before flush returns.",
        )
