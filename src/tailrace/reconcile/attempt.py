"""The files of one attempt to read a table. An attempt lasts as long as the table's epoch."""

from __future__ import annotations

import hashlib
import time
import uuid
from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from itertools import chain

import pyarrow as pa

from tailrace.journal import codec
from tailrace.journal.records import Piece, State, TableState
from tailrace.journal.requests import inbox
from tailrace.journal.segment import Body, new_file
from tailrace.journal.store import Chunk
from tailrace.journal.track import Track
from tailrace.model.errors import Damaged
from tailrace.model.schema import Schema, TableId
from tailrace.model.source import KeyRange

_ABANDONED_AFTER = 7 * 86400
_PIECE_BYTES = 16 << 20


@dataclass(frozen=True, slots=True)
class Outline:
    table: TableId
    epoch: int
    start: int  # every change through this segment was visible before any range was read
    ranges: tuple[KeyRange, ...]
    time: float


@dataclass(frozen=True, slots=True)
class Read:
    """What one query gave."""

    pieces: tuple[Piece, ...]
    substituted: int = 0


@dataclass(frozen=True, slots=True)
class Attempt:
    track: Track
    table: TableId
    schema_id: str
    epoch: int
    name: str

    @classmethod
    def to_repair(cls, track: Track, state: TableState) -> Attempt:
        """Named by table and epoch alone, so that a restart finds the ranges already read."""
        table = state.table
        digest = hashlib.sha256(repr((table.database, table.schema, table.name)).encode()).hexdigest()[:20]
        return cls(track, table, state.schema, state.epoch, f"{digest}-{state.epoch}")

    @classmethod
    def to_verify(cls, track: Track, state: TableState) -> Attempt:
        return cls(track, state.table, state.schema, state.epoch, f"verify-{uuid.uuid4().hex}")

    @classmethod
    def to_check(cls, track: Track, state: TableState) -> Attempt:
        """Of a live table, like one to verify, but some of its files may come to be delivered."""
        return cls(track, state.table, state.schema, state.epoch, f"check-{uuid.uuid4().hex}")

    @property
    def schema(self) -> Schema:
        return self.track.journal.schema(self.schema_id)

    def outline(self) -> Outline | None:
        return _outline(self.track, self.name)

    def fix_outline(self, start: int, ranges: Iterable[KeyRange]) -> Outline:
        """Store an outline, and return the one that is stored: a rival's may have come first."""
        outline = Outline(self.table, self.epoch, start, tuple(ranges), time.time())
        self.track.journal.store.create(self._work("outline.json"), [codec.dump(outline)])
        return self.outline() or outline

    def range_read(self, index: int) -> Read | None:
        try:
            return codec.load(Read, self.track.journal.store, self._work(f"{index}.json"))
        except Damaged:  # by a power cut: see `keep_range`
            return None

    def keep_range(self, index: int, read: Read) -> None:
        """Not synced: its rows and the outline already are, and a range that is forgotten is read again."""
        self.track.journal.store.replace(self._work(f"{index}.json"), codec.dump(read), durable=False)

    def progress(self) -> tuple[int, int] | None:
        """Estimates of the rows read so far and of all rows, or None before the table is split."""
        if (outline := self.outline()) is None:
            return None
        done = set(self.track.journal.store.names(self._work("")))
        rows = [max(1, key_range.rows) for key_range in outline.ranges]
        return sum(count for i, count in enumerate(rows) if f"{i}.json" in done), sum(rows)

    def write(self, batches: Iterable[pa.RecordBatch | pa.Table]) -> tuple[Piece, ...]:
        """Store batches in a new file as they come."""
        body, schema = self.new_file(), self.schema
        pieces = []

        def chunks() -> Iterator[Chunk]:
            for batch in batches:
                if len(batch):
                    pieces.append(body.add_piece(self.table, schema, batch))
                    yield from body.take()

        rest = chunks()
        if (first := next(rest, None)) is not None:  # an empty table needs no file
            self.track.journal.store.upload(body.file, chain([first], rest))
        return tuple(pieces)

    def new_file(self) -> Body:
        return new_file(self.track.path(f"files/{self.name}"))

    def discard(self) -> None:
        _remove(self.track, self.name, keep=set())

    def _work(self, name: str) -> str:
        return self.track.path(f"work/{self.name}/{name}")


def slices(changes: pa.Table, unit: int = 1) -> Iterator[pa.Table]:
    """A table in runs of the size of a piece, each a multiple of `unit` rows."""
    rows = unit * max(1, len(changes) * _PIECE_BYTES // max(1, changes.nbytes) // unit)
    return (changes.slice(start, rows).combine_chunks() for start in range(0, len(changes), rows))


def outlines(track: Track) -> dict[str, Outline]:
    """Of the attempts that have begun and are not removed yet, by name."""
    names = track.journal.store.names(track.path("work"))
    return {name: outline for name in names if (outline := _outline(track, name))}


def is_of_live_table(name: str) -> bool:
    return name.startswith(("verify-", "check-"))


def sweep(track: Track, state: State | None = None) -> None:
    """Remove what ended attempts left, but for the files that were delivered. Of repairs, only by `state`."""
    ended: dict[str, Outline] = {}
    for name, outline in outlines(track).items():
        if is_of_live_table(name):
            if outline.time < time.time() - _ABANDONED_AFTER:
                ended[name] = outline
        elif state and (table := state.tables.get(outline.table)) and table.epoch > outline.epoch:
            ended[name] = outline
    _remove_ended(track, ended)


def sweep_checks(track: Track, attempts: Iterable[Attempt]) -> None:
    _remove_ended(track, {attempt.name: outline for attempt in attempts if (outline := attempt.outline())})


def _remove_ended(track: Track, ended: dict[str, Outline]) -> None:
    if not ended:
        return
    # No resume of an ended epoch is accepted, and a patch leaves the inbox only once it is in a footer.
    pieces = [
        p for request in inbox(track).pending().values() for patch in request.patch for p in patch.pieces
    ]
    start = min(outline.start for outline in ended.values())
    footers = track.footers(start if start >= track.base() else 0, track.head())
    pieces += [piece for footer in footers for piece in footer.pieces() if piece.withheld is None]
    keep = {piece.blob.file for piece in pieces if piece.blob}
    for name in ended:
        _remove(track, name, keep)


def _outline(track: Track, name: str) -> Outline | None:
    return codec.load(Outline, track.journal.store, track.path(f"work/{name}/outline.json"))


def _remove(track: Track, name: str, keep: set[str]) -> None:
    store, folder = track.journal.store, track.path(f"files/{name}")
    files = {f"{folder}/{file}" for file in store.names(folder)}
    if files & keep:
        for path in files - keep:
            store.delete(path)
    else:
        store.delete_folder(folder)
    store.delete_folder(track.path(f"work/{name}"))
