"""What footers and checkpoints hold. Field names are the stored format: see docs/journal.md."""

from __future__ import annotations

import base64
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from itertools import chain
from typing import Literal

from pyroaring import BitMap

from tailrace.model.events import Position
from tailrace.model.schema import TableId

FORMAT = 2  # which only adds to 1
NUMBERS_PER_IMAGE = 2  # the second is room for a tombstone
_OPENING = 20  # opening a segment costs about as much as parsing so many states of tables


@dataclass(frozen=True, slots=True)
class Blob:
    """An Arrow IPC stream inside a file of the journal."""

    file: str
    start: int
    length: int
    crc: int


@dataclass(frozen=True, slots=True)
class Piece:
    """Consecutive images of one table. One without rows only announces its schema."""

    table: TableId
    schema: str
    rows: int = 0  # not counting skipped ones
    size: int = 0  # in memory
    blob: Blob | None = None
    skip: str = ""  # rows of the blob that are no part of the piece: a Roaring bitmap in base64
    number: int | None = None  # of its first image. None while it is not delivered
    withheld: int | None = None  # the table's epoch, if the table was held
    deferred: bool = False  # it would have been delivered, but the table was paused
    truncate: bool = False  # counts as one image, and has no blob
    distinct: bool = False  # part of a table's content: see `Sink.stage`
    partial: Literal["", "old", "new"] = ""  # values are absent from negative images only, or from any
    previous: str = ""  # the schema of the table's last delivered piece, if that was another
    first: bool = False  # no piece of the table was delivered before it
    redefined: bool = False  # in a branch: its schema comes of a change to the sink's configuration
    silent: bool = False  # outlets of messages pass over it: see `capture.base`
    span: int = 0  # in a base: how many numbers it covers. Each image then has its own as its `order`

    @property
    def end(self) -> int:
        assert self.number is not None
        return self.number + (self.span or NUMBERS_PER_IMAGE * self.rows)

    def without(self, positions: BitMap) -> Piece:
        """This piece less the blob's rows at `positions`."""
        before = skipped(self.skip)
        after = before | positions
        if len(after) == len(before):
            return self
        after.run_optimize()
        skip = base64.b64encode(after.serialize()).decode()
        return replace(self, skip=skip, rows=self.rows - (len(after) - len(before)))


def skipped(skip: str) -> BitMap:
    return BitMap.deserialize(base64.b64decode(skip)) if skip else BitMap()


def since_truncate(pieces: Sequence[Piece]) -> Sequence[Piece]:
    """The pieces that still bear on the table's content: those from its last TRUNCATE on."""
    return pieces[max((i for i, piece in enumerate(pieces) if piece.truncate), default=0) :]


@dataclass(frozen=True, slots=True)
class Group:
    """Pieces whose images are ordered among one another by their `order` column."""

    pieces: tuple[Piece, ...]
    # None for what was read from the table. The groups of one large transaction share theirs.
    transactions: Blob | None = None


Status = Literal["live", "snapshot", "repair", "doubted", "gone"]


@dataclass(frozen=True, slots=True)
class TableState:
    table: TableId
    schema: str
    status: Status
    cause: str = ""
    # Rises with every event after which earlier reads of the table cannot be trusted.
    epoch: int = 0
    since: int = 0  # the segment in which the epoch began
    requested: bool = False  # an operator asked for this repair
    next_number: int = 0
    delivered: str = ""  # the schema of the last piece that was, even an empty one
    substituted: int = 0
    stale: str = ""  # why rows may have changed unlogged
    stale_at: int = 0  # the last segment that said so
    read_time: float = 0.0  # of its last snapshot, repair or scheduled check
    paused: int = 0  # the segment from which it is
    returning: bool = False  # it was gone, and has not been read since
    shaped: str = ""  # in a branch, if its rows are not the source's own: a `Shaped`, as JSON
    unread: int = 0  # the segment since which it flows although its older rows are yet to be read, silently
    owed: tuple[int, ...] = ()  # if it is held until then: the segment and the epoch in which that began

    @property
    def held(self) -> bool:
        return self.status not in ("live", "gone")

    @property
    def readable(self) -> bool:
        """Whether a read of its source would free it, or give it its older rows."""
        lacks_rows = self.status == "live" and bool(self.unread)
        return (lacks_rows or self.status in ("snapshot", "repair")) and not self.paused

    @property
    def flowing(self) -> bool:
        return self.status == "live" and not self.paused

    def numbering(self, piece: Piece) -> tuple[Piece, TableState]:
        """A piece as the table's next delivered one, and the table after that."""
        piece = replace(
            piece,
            previous="" if self.delivered == piece.schema else self.delivered,
            first=not self.delivered,
            number=self.next_number,
            withheld=None,
            deferred=False,
        )
        return piece, replace(self, next_number=piece.end, delivered=piece.schema)


@dataclass(frozen=True, slots=True)
class Footer:
    format: int
    sequence: int
    writer: str
    time: float
    position: Position | None  # None until the source has given one
    groups: tuple[Group, ...] = ()
    tables: tuple[TableState, ...] = ()  # those that changed
    prepared: dict[str, tuple[Group, ...]] = field(default_factory=dict)
    settled: tuple[str, ...] = ()  # prepared earlier, and now committed or aborted
    notices: tuple[str, ...] = ()
    # The first segment with a fragment that is still open, 0 for none; None if untold.
    open: int | None = None
    folded: bool = False  # it is a base: what all segments up to `sequence` add up to

    def pieces(self) -> Iterator[Piece]:
        return (piece for group in self.groups for piece in group.pieces)

    def blobs(self) -> Iterator[Blob]:
        for group in chain(self.groups, *self.prepared.values()):
            yield from filter(None, (group.transactions, *(piece.blob for piece in group.pieces)))

    def delivered(self) -> Iterator[Piece]:
        return (piece for piece in self.pieces() if piece.number is not None)


@dataclass(slots=True)
class State:
    """A partition after segment `sequence`: the sum of all footers up to it."""

    sequence: int = 0
    time: float = 0.0
    position: Position | None = None
    tables: dict[TableId, TableState] = field(default_factory=dict)
    prepared: dict[str, tuple[Group, ...]] = field(default_factory=dict)
    unsettled: set[TableId] = field(default_factory=set)  # held, stale or unread, to spare a scan of all
    # The work of parsing the footers since the last checkpoint, in tables' states. It is not stored.
    replay: int = field(default=0, compare=False)

    def apply(self, footer: Footer) -> None:
        self.replay += _OPENING + len(footer.tables) + sum(len(group.pieces) for group in footer.groups)
        self.sequence, self.time, self.position = footer.sequence, footer.time, footer.position
        self.tables.update((state.table, state) for state in footer.tables)
        if self.unsettled:
            self.unsettled.difference_update(state.table for state in footer.tables)
        self.unsettled.update(s.table for s in footer.tables if s.held or s.stale or s.unread)
        for name in footer.settled:
            self.prepared.pop(name, None)
        self.prepared.update(footer.prepared)

    def as_footer(self, writer: str) -> Footer:
        """A checkpoint: the one footer that gives this state when applied to an empty one."""
        tables = tuple(self.tables.values())
        return Footer(FORMAT, self.sequence, writer, self.time, self.position, (), tables, self.prepared)
