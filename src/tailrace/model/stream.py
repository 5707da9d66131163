"""Changes as one ordered stream across tables, the messages made of them, and the sinks that take those.

`tests/sinks/stream_contract.py` checks every stream sink against these protocols.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Protocol

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.errors import TailraceError
from tailrace.model.names import source_of
from tailrace.model.schema import Schema, TableId
from tailrace.model.source import Finding
from tailrace.model.style import Style

# Of each image: its change's place in its transaction, from 0, among all changes and among its table's;
# and whether that change is the transaction's last. An update's two images are one change.
PLACES = pa.schema([("place", pa.int64()), ("table_place", pa.int64()), ("last", pa.bool_())])

RECORDS = pa.schema(
    [
        ("topic", pa.string()),
        ("key", pa.large_binary()),
        ("value", pa.large_binary()),  # NULL in a tombstone
        ("headers", pa.list_(pa.struct([("key", pa.string()), ("value", pa.large_binary())]))),
        # The partition is this, modulo their count. If it is NULL, it is the key's Murmur2 that counts.
        ("spread", pa.int64()),
        ("strand", pa.int32()),  # NULL if it is about no one table
        # A change's first message has the change's number, and its others the next ones. NULL if it is
        # no change, such as a schema's announcement.
        ("number", pa.int64()),
        ("transaction", pa.int32()),
    ]
)


@dataclass(frozen=True, slots=True)
class Strand:
    """Consecutive images of one table. One without images only announces its schema."""

    table: TableId
    schema: Schema
    number: int  # of its first image. A change has its first image's
    images: pa.Table  # of `batch_schema(schema)`, complete. A TRUNCATE is one image with no values
    places: pa.Table  # of `PLACES`
    announces: bool = False  # the schema is new to the table, or the table is new
    previous: Schema | None = None  # the one that it replaces
    snapshot: bool = False  # the images are rows of the table's content
    opens: bool = False  # that snapshot begins here
    closes: bool = False
    row_places: pa.Table | None = None  # `places` if TRUNCATEs did not count, where its transaction has any
    sparse: bool = False  # it is of a base, and each image has its number as its `order`
    rereads: bool = False  # it is of a snapshot, and the table had changes or rows before that

    def numbers(self, start: int = 0, count: int | None = None) -> NDArray[np.int64]:
        """Of some of its images, or of all."""
        images = self.images.slice(start, count)
        found: NDArray[np.int64] = (
            images["order"].to_numpy()
            if self.sparse
            else self.number + 2 * np.arange(start, start + len(images))
        )
        return found


@dataclass(frozen=True, slots=True)
class Stretch:
    """Changes of one partition that follow one another. `order` sorts the images of all strands."""

    track: str  # the source's name, then `/` and the partition's if it has one
    kind: str  # the scheme of the source's URL
    time: int  # when the journal took it, in microseconds
    strands: Sequence[Strand]
    # Of `TRANSACTIONS` and the source's own columns. Rows that were read have one with no id, at `time`.
    transactions: pa.Table
    begins: bool = True  # False: its first transaction goes on from an earlier stretch
    ends: bool = True  # False: its last one goes on in a later stretch
    earlier: Mapping[TableId, int] = field(default_factory=dict)  # the first one's changes so far
    times: pa.Array | None = None  # each transaction's `time`, if it was joined from several segments

    @property
    def source(self) -> str:
        return source_of(self.track)


@dataclass(frozen=True, slots=True)
class Messages:
    records: pa.Table  # of `RECORDS`, in order
    time: int  # in microseconds
    # What they were made of, which `strand` and `transaction` index. Differential messages have none.
    stretch: Stretch | None = None
    # Rises through a sink's life, and is the same in a replay: the plan, and a place in it.
    at: tuple[int, ...] = ()
    repeated: bool = False  # they only say again what was committed. A replay may have others, or none

    def refusal(self, row: int, cause: str, remedy: str = "") -> Refused:
        topic, strand, number = (self.records[name][row].as_py() for name in ("topic", "strand", "number"))
        if self.stretch is None or strand is None:
            return Refused(cause, remedy, topic=topic)
        of = self.stretch.strands[strand]
        return Refused(cause, remedy, topic, self.stretch.track, of.table, max(of.number, number or 0))


class Refused(TailraceError):
    """The destination, or the format, will not take a record. Its table is held from that change on."""

    def __init__(
        self,
        cause: str,
        remedy: str = "",
        topic: str = "",
        track: str = "",
        table: TableId | None = None,
        number: int = 0,
    ) -> None:
        super().__init__(cause, remedy)
        self.topic, self.track, self.table, self.number = topic, track, table, number


class Registry(Protocol):
    def id(self, subject: str, schema: str) -> int:
        """The id of an Avro schema, which is registered if need be. A `Refused` need not name the table."""


class Writer(Protocol):
    """Writes one plan, in one thread. `Unavailable` makes the pipeline go on from the last commit."""

    registry: Registry | None  # for an Avro format

    def claim(self) -> bytes | None:
        """Shut out earlier writers, and give the last commit's mark. None if the destination keeps none."""

    def write(self, messages: Messages) -> None:
        """May return before they are durable. This or `commit` raises `Refused` for any not yet committed."""

    def due(self, whole: bool) -> bool:
        """Whether to commit now. `whole` says that this would cut no source transaction."""

    def commit(self, mark: bytes) -> None:
        """Make all that was written durable, and if the destination can, atomically with `mark`."""

    def abort(self) -> None:
        """After `Refused`: all since the last commit will be written again, less what is now held."""

    def close(self) -> None:
        """Discards what is not committed, as far as it can."""


class StreamSink(Protocol):
    """Made from a `SinkSpec` by the `tailrace.streams` entry point named like the URL's scheme.

    Making one does no I/O, and raises `ConfigError` for a URL or option that it does not know.
    """

    style: Style
    at_driver: bool  # whether it must be written by the driver, not by an executor

    def check(self) -> Sequence[Finding]:
        """What would stop a write."""

    def open(self) -> Writer: ...
