"""Runs of images that fit in memory, on their way through shaping, and the files in which they end."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

from tailrace.journal import Journal, fill
from tailrace.journal.content import Content
from tailrace.journal.points import Point
from tailrace.journal.records import Blob, Piece
from tailrace.journal.segment import new_file
from tailrace.journal.track import Track
from tailrace.model.changes import META, as_changes
from tailrace.model.schema import Schema, TableId

Place = tuple[int, int, int]  # a segment of the journal, a group in it, and a piece in that; -1 is before it
START: Place = (0, 0, -1)  # of a round
END: Place = (-1, 0, -1)
_PART_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Entry:
    """A delivered piece of the source's."""

    place: Place
    piece: Piece
    transactions: Blob | None
    time: float  # of its segment

    @property
    def size(self) -> int:
        return self.piece.size

    @property
    def distinct(self) -> bool:
        return self.piece.distinct


@dataclass(frozen=True, slots=True)
class Input:
    read: Callable[[], pa.Table]
    rows: int  # at most
    size: int
    entries: tuple[Entry, ...] = ()  # whose images it has, one for one. Empty if it is of a table's content


def logged(track: Track, entries: Sequence[Entry], source: Schema) -> list[Input]:
    """Old rows matter only to a table without a key: others' are looked up."""
    return [
        Input(
            partial(_complete, track, [entry.piece for entry in part], not source.key),
            sum(entry.piece.rows for entry in part),
            sum(entry.size for entry in part),
            tuple(part),
        )
        for part in fill.parts(entries, _PART_BYTES)
    ]


def content(track: Track, table: TableId, schema: Schema, point: Point) -> list[Input]:
    rows = Content(track, table, schema, point)
    return [Input(partial(_rows, rows, index, schema), *rows.bounds(index)) for index in range(rows.parts)]


def stored(track: Track, pieces: Iterable[Piece]) -> list[Input]:
    return [Input(partial(track.images, piece), piece.rows, piece.size) for piece in pieces]


def skeleton(track: Track, entries: Sequence[Entry], source: Schema) -> pa.Table:
    """The entries' images, with no values but the key's."""
    fields = [*(field.name for field in META), *(column.field for column in source.key_columns)]
    return pa.concat_tables(track.images(entry.piece, fields) for entry in entries)


def write(
    journal: Journal, folder: str, table: TableId, schema: Schema, batches: Iterable[pa.Table]
) -> list[Piece]:
    """A piece for each batch, in one new file."""
    body = new_file(folder)
    pieces = [body.add_piece(table, schema, batch.combine_chunks()) for batch in batches]
    if pieces:
        journal.store.upload(body.file, body.take())
    return pieces


def _complete(track: Track, pieces: Sequence[Piece], old: bool) -> pa.Table:
    return pa.concat_tables(changes for _, changes in fill.complete(track, pieces, old=old))


def _rows(rows: Content, index: int, schema: Schema) -> pa.Table:
    return as_changes(rows.rows(index), schema)
