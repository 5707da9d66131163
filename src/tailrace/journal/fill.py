"""The one stage that completes images: what the log left out is taken from the row's earlier images."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from typing import Protocol, TypeVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.journal.history import History, by_place, hashes, keys_of
from tailrace.journal.records import Piece
from tailrace.journal.requests import Request, inbox
from tailrace.journal.track import Track
from tailrace.model.changes import Op, initial, with_op
from tailrace.model.fold import number_distinct, values_of
from tailrace.model.schema import Column, Schema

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
            History.of(track, run[0].table).place_of(next(p for p in run if p.partial and p.rows))
            if len(gaps := np.flatnonzero(unknown & (changes["op"].to_numpy() > 0))):
                ends = np.cumsum([piece.rows for piece in run])
                _ask_for_repair(track.trunk, run[int(np.searchsorted(ends, gaps[-1], "right"))])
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
        _search_history(track, earlier, searches)
    else:
        _search_pieces(track, earlier, searches)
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
        others = np.delete(np.arange(len(self.rows)), cells)
        self.rows = np.concatenate([self.rows[others], self.rows[cells[~has_value]]])
        self.keys = pa.concat_arrays([self.keys.take(others), lineage.keys.take(origins[~has_value])])

    def laid_over(self, values: pa.ChunkedArray) -> pa.ChunkedArray:
        picks = np.arange(len(values))
        rows = np.concatenate([rows for rows, _ in self.found])
        picks[rows] = len(values) + np.arange(len(rows))
        return pa.chunked_array([*values.chunks, *(found for _, found in self.found)]).take(picks)


def _search_history(track: Track, first: Piece, searches: Sequence[_Search]) -> None:
    assert first.number is not None
    history, schema = History.of(track, first.table), track.journal.schema(first.schema)
    places = history.before(first.number)
    # Many searches end soon, and an index costs a reading of all the keys.
    plain = places if not schema.key else range(0) if history.indexed(places) else places[-_BEFORE_INDEXING:]
    _search_pieces(track, (history.pieces[place] for place in reversed(plain)), searches)
    places = places[: len(places) - len(plain)]
    if places and _still_open(searches):
        # Most values are in their row's last image. Only the others are traced from piece to piece.
        for its_schema, images, _ in history.last_images(places, schema, _open_keys(searches)):
            _follow(_Lineage(its_schema, _alone(images)), _still_open(searches))
        _search_pieces(track, _candidates(history, places, schema, searches), searches)


def _candidates(
    history: History, places: range, schema: Schema, searches: Sequence[_Search]
) -> Iterator[Piece]:
    """Newest first, the pieces that may hold a key that is still open."""
    index, below = history.index(places, schema), places.stop
    while _still_open(searches):
        wanted = hashes(_open_keys(searches))
        for below, cells in by_place(index.latest(wanted, below)[0]):  # noqa: B020
            yield history.pieces[below]
            # The search may go on under another key, or the piece had only a key with the same hash.
            if history.pieces[below].partial == "new" or not _still_open(searches):
                break
            if np.isin(wanted[cells], hashes(_open_keys(searches))).any():
                break
        else:
            return


def _search_pieces(track: Track, pieces: Iterable[Piece], searches: Sequence[_Search]) -> None:
    for piece in pieces:
        if piece.truncate or not (searches := _still_open(searches)):
            return
        if piece.rows and (hits := pc.is_in(keys_of(track, piece), _open_keys(searches))).true_count:
            changes = track.images(piece)
            # Complete images end the search, so only the rows hit are needed. Partial ones lead on to others.
            changes = changes if piece.partial else _alone(changes.filter(hits))
            _follow(_Lineage(track.journal.schema(piece.schema), changes), searches)


def _follow(lineage: _Lineage, searches: Sequence[_Search]) -> None:
    last_keys = lineage.keys.take(lineage.last)
    for search in searches:
        matches = pc.index_in(search.keys, last_keys)
        cells = np.flatnonzero(matches.is_valid().to_numpy(zero_copy_only=False))
        search.follow(lineage, cells, lineage.last[matches.drop_null().to_numpy()])


def _still_open(searches: Sequence[_Search]) -> list[_Search]:
    return [search for search in searches if len(search.rows)]


def _open_keys(searches: Sequence[_Search]) -> pa.Array:
    return pc.unique(pa.concat_arrays([search.keys for search in searches]))


def _alone(rows: pa.Table) -> pa.Table:
    """As images that have no BEFORE beside them."""
    return with_op(rows, Op.READ)


def _ask_for_repair(track: Track, piece: Piece) -> None:
    """Unless that is past: a reader that starts over meets the same gap again."""
    history, state = History.of(track, piece.table), track.state().tables[piece.table]
    place = history.before(piece.end).stop - 1
    if place in history.before(state.next_number) and state.read_time <= history.times[place]:
        cause = "the log left a value out of a row that the journal has never seen whole"
        inbox(track).send(Request(repair=(piece.table,), cause=cause))
