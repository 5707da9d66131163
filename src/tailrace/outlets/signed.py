"""A table's changes as rows to add and rows to retract. What is retracted is what was added before.

The log's own old row is not trusted for that: it may lack values, follow a change that was never logged,
or be of a row that was never read.
"""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.journal import fill
from tailrace.journal.history import History, Indexes, hashes, row_digests
from tailrace.journal.records import Piece, since_truncate
from tailrace.journal.track import Track
from tailrace.model.changes import Op, conform, with_op
from tailrace.model.fold import last_per_key, number_distinct, values_of
from tailrace.model.schema import Schema

_STEP_BYTES = 32 << 20

Diffs = NDArray[np.int64]


@dataclass(frozen=True, slots=True)
class Step:
    """What consecutive pieces do to a table, as rows of `schema`; or with `sign` -1, the reverse."""

    track: Track
    pieces: Sequence[Piece]
    schema: Schema
    sign: int = 1

    @property
    def size(self) -> int:
        return sum(piece.size for piece in self.pieces)

    def rows(self) -> tuple[pa.Table, Diffs]:
        """Images, whose `op` means nothing, and by how much each one's count changes."""
        schema, first = self.schema, self.pieces[0]
        found = fill.complete(self.track, self.pieces, old=not schema.key)
        changes = pa.concat_tables(conform(images, schema) for _, images in found)
        if first.distinct:
            return changes, np.full(len(changes), self.sign)
        history = History.of(self.track, first.table)
        rows, diffs = (_keyed if schema.key else _keyless)(history, first, changes, schema)
        return rows, self.sign * diffs


def steps(
    track: Track, pieces: Sequence[Piece], schema: Schema | None = None, sign: int = 1
) -> Iterator[Step]:
    """For the pieces from the last TRUNCATE on, by default under the last one's schema."""
    for part in fill.parts((piece for piece in since_truncate(pieces) if piece.blob), _STEP_BYTES):
        yield Step(track, part, schema or track.journal.schema(pieces[-1].schema), sign)


def _keyed(history: History, first: Piece, changes: pa.Table, schema: Schema) -> tuple[pa.Table, Diffs]:
    last = last_per_key(changes, schema)
    old, new = _last_sent(history, first, changes, schema), last.filter(pc.greater(last["op"], 0))
    return pa.concat_tables([old, new]), np.repeat([-1, 1], [len(old), len(new)])


def _last_sent(history: History, first: Piece, changes: pa.Table, schema: Schema) -> pa.Table:
    """The rows that the keys of `changes` had before the piece `first`, in the order of those keys."""
    places, keys = history.before(first.number or 0), values_of(changes, schema.key_columns)
    _, firsts = np.unique(number_distinct(keys)[0], return_index=True)
    logged, keys = changes.take(firsts), keys.take(firsts)
    # Usually the log's old row is the one that was sent, which saves reading that.
    digests = row_digests(logged, schema)
    same = (digests != 0) & (
        digests == history.index(places, schema, True).latest(hashes(keys), places.stop)[1]
    )
    rest = np.flatnonzero(~same)
    found, order = [logged.filter(same)], [np.flatnonzero(same)]
    for _, images, cells in history.last_images(places, schema, keys.take(rest), True):
        there = images["op"].to_numpy() > 0
        rows = conform(images.filter(there), schema)
        if rows["absent"].null_count < len(rows):
            rows, _ = fill.fill(history.track, schema, _keys_alone(rows, schema), first, old=True)
        found.append(rows)
        order.append(rest[cells[there]])
    return pa.concat_tables(found).take(np.argsort(np.concatenate(order)))


def _keys_alone(images: pa.Table, schema: Schema) -> pa.Table:
    """As deletes whose other values are absent."""
    mask = sum(1 << place for place, column in enumerate(schema.columns) if column.id not in schema.key)
    absent = pa.repeat(mask.to_bytes(len(schema.columns) // 8 + 1, "little"), len(images))
    return with_op(images, Op.DELETE).set_column(3, "absent", absent)


def _keyless(history: History, first: Piece, changes: pa.Table, schema: Schema) -> tuple[pa.Table, Diffs]:
    numbers, last = number_distinct(values_of(changes, schema.live))
    places, rows = history.before(first.number or 0), changes.take(last)
    values, earlier = values_of(rows, schema.live), [np.zeros((2, 0), np.int64)]

    def visit(piece: Piece, cells: Indexes) -> Indexes:
        images = conform(next(fill.complete(history.track, [piece], old=True))[1], schema)
        which = pc.index_in(values_of(images, schema.live), values.take(cells)).fill_null(-1).to_numpy()
        earlier.append(np.stack([cells[which[which >= 0]], np.sign(images["op"].to_numpy())[which >= 0]]))
        return cells

    history.index(places, schema).walk(hashes(values), places.stop, visit)
    before = np.concatenate(earlier[::-1], axis=1)
    after = np.concatenate([before, np.stack([numbers, np.sign(changes["op"].to_numpy())])], axis=1)
    diffs = _copies(after, len(rows)) - _copies(before, len(rows))
    return rows.filter(diffs != 0), diffs[diffs != 0]


def _copies(images: NDArray[np.int64], count: int) -> Diffs:
    """Of each row, after images given as its number and a sign. A row that is not there stays at none."""
    numbers, signs = images[:, np.argsort(images[0], kind="stable")]
    totals, lowest = np.zeros(count, np.int64), np.zeros(count, np.int64)
    np.add.at(totals, numbers, signs)
    running = np.cumsum(signs)
    np.minimum.at(lowest, numbers, running - (running - signs)[np.searchsorted(numbers, numbers)])
    return totals - lowest
