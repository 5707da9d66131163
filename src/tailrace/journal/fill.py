"""The one stage that completes images: what the log left out is taken from the row's earlier images."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from functools import lru_cache
from itertools import groupby
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.journal.history import History, by_place, hashes
from tailrace.journal.records import Piece
from tailrace.journal.requests import Request, inbox
from tailrace.journal.track import Track
from tailrace.model.changes import Op, initial
from tailrace.model.fold import number_distinct, values_of
from tailrace.model.schema import Column, Schema, TableId

Indexes = NDArray[np.int64]
PART_BYTES = 96 << 20
_BEFORE_INDEXING = 16  # pieces


class _Sized(Protocol):
    @property
    def size(self) -> int: ...

    @property
    def distinct(self) -> bool: ...


P = TypeVar("P", bound=_Sized)


def parts(pieces: Iterable[P], limit: int = PART_BYTES) -> Iterator[list[P]]:
    """Cut pieces into runs that fit in memory. A run is all `distinct`, or none of it is."""
    part: list[P] = []
    size = 0
    for piece in pieces:
        if part and (size + piece.size > limit or piece.distinct != part[0].distinct):
            yield part
            part, size = [], 0
        part.append(piece)
        size += piece.size
    if part:
        yield part


def complete(
    track: Track, pieces: Sequence[Piece], *, old: bool = False
) -> Iterator[tuple[Schema, pa.Table]]:
    """The images of consecutive delivered pieces of one table, joined while their schema is the same.

    Negative images are completed too only if `old`. A new value that no earlier image has stays NULL,
    and the table is put up for repair.
    """
    for (schema_id, _), group in groupby(pieces, lambda piece: (piece.schema, piece.truncate)):
        run = list(group)
        schema = track.journal.schema(schema_id)
        changes = pa.concat_tables(track.images(piece) for piece in run)
        if any(piece.partial == "new" or (old and piece.partial) for piece in run):
            changes, unknown = fill(track, schema, changes, run[0], old=old)
            if np.any(unknown & (changes["op"].to_numpy() > 0)):
                _ask_for_repair(track, run[0].table)
        yield schema, changes


def each_complete(track: Track, pieces: Sequence[Piece]) -> Iterator[pa.Table]:
    """`complete`, negative images included, as one table for each piece. None may be empty."""
    remaining = iter(pieces)
    for _, changes in complete(track, pieces, old=True):
        start = 0
        while start < len(changes):
            rows = next(remaining).rows
            yield changes.slice(start, rows)
            start += rows


def fill(
    track: Track, schema: Schema, changes: pa.Table, earlier: Iterable[Piece] | Piece, *, old: bool = False
) -> tuple[pa.Table, NDArray[np.bool_]]:
    """`changes` completed from themselves and the `earlier` pieces, newest first; and where that failed.

    A delivered piece stands for all that were delivered before it.
    """
    lineage = _Lineage(schema, changes)
    needed = np.ones(len(changes), np.bool_) if old else changes["op"].to_numpy() > 0
    searches = []
    for column in schema.columns:
        if len(rows := np.flatnonzero(lineage.absent(column) & needed)):
            searches.append(_Search(schema, column, rows, lineage.keys.take(rows)))
            searches[-1].follow(lineage, np.arange(len(rows)), rows)
    if isinstance(earlier, Piece):
        earlier = _history(track, earlier, lambda: _open_keys(lineage, searches))
    for piece in earlier:
        still_open = [search for search in searches if len(search.rows)]
        if not still_open or piece.truncate:
            break
        _search_piece(track, piece, still_open)
    unknown = np.zeros(len(changes), np.bool_)
    for search in searches:
        unknown[search.rows] = True
        index = changes.schema.get_field_index(search.column.field)
        changes = changes.set_column(index, search.column.field, search.laid_over(changes.column(index)))
    return changes, unknown


class _Lineage:
    """For each image of a batch, the earlier one that its absent values come from."""

    def __init__(self, schema: Schema, changes: pa.Table) -> None:
        self.changes = changes
        self.keys = values_of(changes, schema.identity)
        self._positions = {column.id: i for i, column in enumerate(schema.columns)}
        masks = pc.dictionary_encode(changes["absent"].fill_null(b"").combine_chunks())
        self._mask_of_row = masks.indices.to_numpy()
        self._masks = [int.from_bytes(mask, "little") for mask in masks.dictionary.to_pylist()]
        numbers, self.last = number_distinct(self.keys)
        by_key = np.argsort(numbers, kind="stable")
        same = numbers[by_key[1:]] == numbers[by_key[:-1]]
        self._parent = np.arange(len(changes))  # itself, where its parent lies in an earlier batch
        self._parent[by_key[1:][same]] = by_key[:-1][same]
        afters = np.flatnonzero(changes["op"].to_numpy() == Op.AFTER)
        self._parent[afters] = afters - 1  # which follows a key that moves

    def absent(self, column: Column) -> NDArray[np.bool_]:
        position = self._positions.get(column.id)
        in_mask = [position is not None and bool(mask >> position & 1) for mask in self._masks]
        absent: NDArray[np.bool_] = np.array(in_mask, np.bool_)[self._mask_of_row]
        return absent

    def origins(self, column: Column) -> Indexes:
        origin = np.where(self.absent(column), self._parent, np.arange(len(self._parent)))
        while not np.array_equal(further := origin[origin], origin):
            origin = further
        return origin

    def values(self, schema: Schema, column: Column, rows: Indexes) -> pa.Array:
        if column.id not in self._positions:  # added later
            return initial(schema, column, len(rows))
        return self.changes[column.field].take(rows).combine_chunks()


@dataclass
class _Search:
    """One column's open cells, and the key that each cell's row had at the point reached."""

    schema: Schema
    column: Column
    rows: Indexes
    keys: pa.Array
    found: list[tuple[Indexes, pa.Array]] = field(default_factory=list)

    def follow(self, lineage: _Lineage, cells: Indexes, images: Indexes) -> None:
        """Trace `cells` back from `images` of a batch, to a value or to the key under which to look on."""
        origins = lineage.origins(self.column)[images]
        has_value = ~lineage.absent(self.column)[origins]
        values = lineage.values(self.schema, self.column, origins[has_value])
        self.found.append((self.rows[cells[has_value]], values))
        others = np.setdiff1d(np.arange(len(self.rows)), cells, assume_unique=True)
        self.rows = np.concatenate([self.rows[others], self.rows[cells[~has_value]]])
        self.keys = pa.concat_arrays([self.keys.take(others), lineage.keys.take(origins[~has_value])])

    def laid_over(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        picks = np.arange(len(values))
        rows = np.concatenate([rows for rows, _ in self.found])
        picks[rows] = len(values) + np.arange(len(rows))
        return pa.chunked_array([*values.chunks, *(found for _, found in self.found)]).take(picks)


def _open_keys(lineage: _Lineage, searches: Sequence[_Search]) -> pa.Array:
    return pc.unique(pa.concat_arrays([lineage.keys[:0], *(search.keys for search in searches)]))


def _search_piece(track: Track, piece: Piece, searches: Sequence[_Search]) -> None:
    if not piece.rows:
        return
    wanted = pa.concat_arrays([search.keys for search in searches])
    hits = pc.is_in(_keys(track, piece), wanted)
    if not hits.true_count:
        return
    changes = track.images(piece)
    # Complete images end the search, so only the rows hit are needed. Partial ones lead on to others.
    lineage = _Lineage(
        track.journal.schema(piece.schema), changes if piece.partial else _alone(changes, hits)
    )
    last_keys = lineage.keys.take(lineage.last)
    for search in searches:
        matches = pc.index_in(search.keys, last_keys)
        cells = np.flatnonzero(matches.is_valid().to_numpy(zero_copy_only=False))
        search.follow(lineage, cells, lineage.last[matches.drop_null().to_numpy()])


def _alone(changes: pa.Table, hits: pa.Array) -> pa.Table:
    """The rows hit, as images that have no BEFORE beside them."""
    rows = changes.filter(hits)
    return rows.set_column(0, "op", pa.repeat(pa.scalar(Op.READ.value, pa.int8()), len(rows)))


@lru_cache(maxsize=512)
def _keys(track: Track, piece: Piece) -> pa.Array:
    identity = track.journal.schema(piece.schema).identity
    return values_of(track.images(piece, [column.field for column in identity]), identity)


def _history(track: Track, first: Piece, open_keys: Callable[[], pa.Array]) -> Iterator[Piece]:
    """The pieces before `first`, newest first, less those that surely hold none of the keys still open."""
    assert first.number is not None
    history, schema = History.of(track, first.table), track.journal.schema(first.schema)
    places = history.before(first.number)
    # Most searches end soon, and an index costs a reading of all the keys.
    plain = places if not schema.key else range(0) if history.indexed(places) else places[-_BEFORE_INDEXING:]
    yield from (history.pieces[place] for place in reversed(plain))
    below = places.stop - len(plain)
    while below > places.start and len(wanted := hashes(open_keys())):
        for below, cells in by_place(history.index(places, schema).latest(wanted, below)[0]):  # noqa: B020
            yield history.pieces[below]
            # The search may go on under another key, or the piece had only a key with the same hash.
            if history.pieces[below].partial == "new" or np.isin(wanted[cells], hashes(open_keys())).any():
                break
        else:
            return


def _ask_for_repair(track: Track, table: TableId) -> None:
    cause = "the log left a value out of a row that the journal has never seen whole"
    inbox(track).send(Request(repair=(table,), cause=cause))
