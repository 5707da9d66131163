"""Comparing two versions of a table by value. Large ones are shuffled into buckets by key."""

from __future__ import annotations

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.journal.fill import PART_BYTES, complete, fill, parts
from tailrace.journal.records import Piece, since_truncate
from tailrace.journal.segment import from_ipc, to_ipc
from tailrace.journal.track import Track
from tailrace.model._encode import buckets
from tailrace.model.changes import Op, as_changes, batch_schema, conform
from tailrace.model.errors import TailraceError
from tailrace.model.fold import content, encoded, net_copies, number_distinct, overdrawn, values_of
from tailrace.model.schema import Schema, TableId
from tailrace.reconcile.cluster import Cluster, Mapper, Task, map_tables

Reader = Callable[[], Iterable[pa.Table]]

BUCKET_BYTES = 2 * PART_BYTES
_READER_SHIFT = 24  # an order is the reader's index, then that of the batch within it


@dataclass(frozen=True, slots=True)
class Side:
    """Readers that give change batches of one schema, one after another."""

    readers: Sequence[Reader]
    size: int
    # False for plain rows. Folding a destination's rows by key would hide a key that it holds twice.
    fold: bool = True


@dataclass(frozen=True, slots=True)
class Difference:
    """What turns `actual` into `expected`. The rows of `old` and `new` pair up by key."""

    missing: pa.Table
    extra: pa.Table
    old: pa.Table
    new: pa.Table
    compared: int
    overdrawn: bool = False  # `actual` is, so sinks may hold more rows than it says


@dataclass(frozen=True, slots=True)
class Comparison:
    schema: Schema
    expected: Side
    actual: Side
    conclude: Callable[[Difference], Any]  # runs on an executor, once for each bucket


def delivered_side(track: Track, pieces: Sequence[Piece], schema: Schema) -> Side:
    """The content that a table's delivered pieces add up to."""
    pieces = [piece for piece in since_truncate(pieces) if piece.blob]
    readers = [partial(_read_delivered, track, part, schema) for part in parts(pieces)]
    return Side(readers, sum(piece.size for piece in pieces))


def surveyed_side(track: Track, pieces: Sequence[Piece], schema: Schema) -> Side:
    """The content that a survey found. Its pieces have no numbers, and are their own only history."""
    pieces = [piece for piece in since_truncate(pieces) if piece.blob]
    readers, done = [], 0
    for part in parts(pieces):
        earlier = pieces[:done] if any(piece.partial == "new" for piece in part) else None
        readers.append(partial(_read_surveyed, track, part, earlier, schema))
        done += len(part)
    return Side(readers, sum(piece.size for piece in pieces))


def compare(
    cluster: Cluster, comparisons: Mapping[TableId, Comparison], failed: dict[TableId, TailraceError]
) -> dict[TableId, list[Any]]:
    """What each comparison concludes for each of its buckets."""
    sizes = {table: c.expected.size + c.actual.size for table, c in comparisons.items()}
    small = {
        t: [Task(partial(_compare_whole, c), sizes[t])]
        for t, c in comparisons.items()
        if sizes[t] <= BUCKET_BYTES
    }
    results = map_tables(cluster, "compare", small, failed)
    for table, comparison in comparisons.items():
        if table not in small:
            count, schema = math.ceil(sizes[table] / BUCKET_BYTES), comparison.schema
            readers = [*comparison.expected.readers, *comparison.actual.readers]
            mappers: list[Mapper] = [partial(_scatter, r, i, schema, count) for i, r in enumerate(readers)]
            try:
                results[table] = cluster.shuffle("compare", mappers, [partial(_gather, comparison)] * count)
            except TailraceError as error:
                failed[table] = error
    return results


def difference(expected: pa.Table, actual: pa.Table, schema: Schema) -> Difference:
    fields = [column.field for column in schema.columns]
    signed = [
        as_changes(expected.select(fields), schema),
        as_changes(actual.select(fields), schema, Op.DELETE),
    ]
    rows, signs = net_copies(pa.concat_tables(signed), schema)
    new, old = np.flatnonzero(signs > 0), np.flatnonzero(signs < 0)
    partner = np.full(len(new), -1)
    if schema.key:
        numbers, last = number_distinct(values_of(rows, schema.key_columns))
        old_of_key = np.full(len(last), -1)
        old_of_key[numbers[old]] = old
        partner = old_of_key[numbers[new]]
    paired = partner >= 0
    unpaired_old = np.setdiff1d(old, partner[paired])
    picks = (new[~paired], unpaired_old, partner[paired], new[paired])
    missing, extra, before, after = (rows.select(fields).take(pick) for pick in picks)
    return Difference(missing, extra, before, after, len(expected))


def _read_delivered(track: Track, pieces: Sequence[Piece], schema: Schema) -> Iterator[pa.Table]:
    return (conform(changes, schema) for _, changes in complete(track, pieces))


def _read_surveyed(
    track: Track, pieces: Sequence[Piece], earlier: Sequence[Piece] | None, schema: Schema
) -> Iterator[pa.Table]:
    changes = pa.concat_tables(track.images(piece) for piece in pieces)
    yield changes if earlier is None else fill(track, schema, changes, reversed(earlier))[0]


def _compare_whole(comparison: Comparison) -> Any:
    sides = (comparison.expected, comparison.actual)
    expected, actual = ([changes for reader in side.readers for changes in reader()] for side in sides)
    return _conclude(comparison, expected, actual)


def _scatter(reader: Reader, index: int, schema: Schema, count: int) -> Iterator[tuple[int, int, bytes]]:
    for batch, changes in enumerate(reader()):
        bucket_of_row = buckets(encoded(changes.select([c.field for c in schema.identity])), count)
        by_bucket = changes.take(pc.sort_indices(bucket_of_row))  # stable, so log order is kept
        start = 0
        for bucket, rows in enumerate(np.bincount(bucket_of_row.to_numpy(), minlength=count)):
            if rows:
                yield (
                    bucket,
                    index << _READER_SHIFT | batch,
                    to_ipc(by_bucket.slice(start, rows)),
                )
            start += rows


def _gather(comparison: Comparison, batches: list[tuple[int, bytes]]) -> Any:
    first_actual = len(comparison.expected.readers) << _READER_SHIFT
    expected = [from_ipc(data) for order, data in batches if order < first_actual]
    actual = [from_ipc(data) for order, data in batches if order >= first_actual]
    return _conclude(comparison, expected, actual)


def _conclude(comparison: Comparison, expected: list[pa.Table], actual: list[pa.Table]) -> Any:
    schema = comparison.schema

    def rows(side: Side, changes: pa.Table) -> pa.Table:
        return content(changes, schema) if side.fold else changes

    wanted, had = (pa.concat_tables([batch_schema(schema).empty_table(), *b]) for b in (expected, actual))
    found = difference(rows(comparison.expected, wanted), rows(comparison.actual, had), schema)
    if not schema.key and comparison.actual.fold:
        found = replace(found, overdrawn=overdrawn(had, schema))
    return comparison.conclude(found)
