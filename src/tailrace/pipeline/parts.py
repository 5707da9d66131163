"""A plan as parts of table batches, and the DataFrame rows that carry them.

One query serves any number of tables, so a row holds an Arrow batch as it lies in the journal. Each part
is a header row and then its batches, all in one Spark partition.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import groupby

import pyarrow as pa

from tailrace.journal import Journal, fill
from tailrace.journal.plans import Plan, Reload, shapes_of
from tailrace.journal.records import Piece, since_truncate
from tailrace.journal.segment import from_ipc, read_blob, to_ipc
from tailrace.journal.track import Track, unskipped
from tailrace.model.changes import conform
from tailrace.model.errors import TailraceError
from tailrace.model.sink import TableBatch
from tailrace.pipeline.jobs import guarded_items, rows_of

ROWS = "part int, header binary, data binary, skip string"
_ROWS = pa.schema(
    [("part", pa.int32()), ("header", pa.binary()), ("data", pa.binary()), ("skip", pa.string())]
)


@dataclass(frozen=True, slots=True)
class Header:
    track: str
    batch: TableBatch
    index: int
    count: int
    distinct: bool


@dataclass(frozen=True, slots=True)
class Part:
    header: Header
    pieces: Sequence[Piece]

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)


def plan_parts(journal: Journal, plan: Plan) -> list[Part]:
    parts = reload_parts(journal, plan, plan.reload)
    passed = {(reload.track, reload.table) for reload in plan.reload} | shapes_of(journal, plan).held.keys()
    for name, end in plan.end.items():
        track = Track(journal, name)
        for table, pieces in track.delivered(plan.start.get(name, 0), end).items():
            if (name, table) not in passed:
                parts += _table_parts(track, plan, pieces, reload=False)
    return parts


def reload_parts(journal: Journal, plan: Plan, reloads: Sequence[Reload]) -> list[Part]:
    """Whole tables as they are at the plan's end."""
    parts = []
    for name in {reload.track for reload in reloads}:
        track, tables = Track(journal, name), {reload.table for reload in reloads if reload.track == name}
        for pieces in track.delivered(0, plan.end.get(name, 0), tables).values():
            parts += _table_parts(track, plan, pieces, reload=True)
    return parts


def _table_parts(track: Track, plan: Plan, pieces: Sequence[Piece], reload: bool) -> list[Part]:
    first, last, kept = pieces[0], pieces[-1], since_truncate(pieces)
    assert first.number is not None
    shape = shapes_of(track.journal, plan).by_name.get((track.name, first.table))
    schema = track.journal.schema(shape.schema if shape else last.schema)
    batch = TableBatch(first.table, schema, plan.number, first.number, last.end, reload or kept[0].truncate)
    runs = list(fill.parts(piece for piece in kept if piece.blob)) or [[]]
    return [
        Part(Header(track.name, batch, index, len(runs), all(piece.distinct for piece in run)), run)
        for index, run in enumerate(runs)
    ]


def to_rows(journal: Journal, parts: Sequence[Part]) -> Iterator[pa.RecordBatch]:
    for number, part in enumerate(parts):
        rows = [(number, pickle.dumps(part.header), b"", "")]
        for item in guarded_items(partial(_encoded, Track(journal, part.header.track), part.pieces)):
            if isinstance(item, TailraceError):
                rows.append((number, pickle.dumps(item), b"", ""))
            else:
                rows.append((number, b"", *item))
            if len(rows[-1][2]) > 1 << 20:  # send large ones at once, and small ones together
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=_ROWS)
                rows = []
        if rows:
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=_ROWS)


def from_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Header, Iterator[pa.Table]]]:
    for _, rows in groupby(rows_of(batches), lambda row: row[0]):
        header: Header = pickle.loads(next(rows)[1])
        yield header, _decoded(header, rows)  # noqa: B031 (the rest of the group)


def _encoded(track: Track, pieces: Sequence[Piece]) -> Iterator[tuple[bytes, str]]:
    if any(piece.partial == "new" for piece in pieces):
        for _, changes in fill.complete(track, pieces):
            yield to_ipc(changes).to_pybytes(), ""
        return
    for piece in pieces:
        assert piece.blob is not None
        yield read_blob(track.journal.store, piece.blob), piece.skip


def _decoded(header: Header, rows: Iterable[tuple[int, bytes, bytes, str]]) -> Iterator[pa.Table]:
    for _, error, data, skip in rows:
        if error:
            raise pickle.loads(error)
        yield conform(unskipped(from_ipc(data), skip), header.batch.schema)
