"""Which images are a table's rows at the end of its pieces. Only keys are shuffled, and numbers come back."""

from __future__ import annotations

import math
from collections.abc import Iterator, Sequence
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyroaring import BitMap64

from tailrace.journal import fill
from tailrace.journal.records import NUMBERS_PER_IMAGE, Piece
from tailrace.journal.segment import from_ipc, to_ipc
from tailrace.journal.track import Track
from tailrace.model._encode import buckets
from tailrace.model.changes import conform
from tailrace.model.fold import encoded, number_distinct
from tailrace.model.schema import Schema
from tailrace.reconcile.cluster import Cluster

MOST_IMAGES = 4_000_000  # whose keys one task holds
_MOST_BYTES = 192 << 20  # likewise for whole rows, in a table without a key


def tasks_needed(pieces: Sequence[Piece], schema: Schema) -> int:
    by_size = 0 if schema.key else sum(piece.size for piece in pieces) / _MOST_BYTES
    return math.ceil(max(by_size, sum(piece.rows for piece in pieces) / MOST_IMAGES))


def survivors(
    track: Track, pieces: Sequence[Piece], schema: Schema, cluster: Cluster | None = None
) -> BitMap64:
    """Their numbers, each halved. Without a `cluster`, the work is done here."""
    parts = list(fill.parts(pieces))
    if cluster is None:
        return _alive([_entries(track, part, schema) for part in parts], bool(schema.key))
    count = tasks_needed(pieces, schema)
    mappers = [partial(_scatter, track, part, schema, count) for part in parts]
    return BitMap64.union(
        BitMap64(), *cluster.shuffle("compact", mappers, [partial(_gather, bool(schema.key))] * count)
    )


def _entries(track: Track, pieces: Sequence[Piece], schema: Schema) -> pa.Table:
    fields = [column.field for column in schema.identity]
    if schema.key and all(
        track.journal.schema(id).key == schema.key for id in {piece.schema for piece in pieces}
    ):
        images = pa.concat_tables(track.images(piece, ["op", *fields]) for piece in pieces)
    else:
        images = pa.concat_tables(conform(each, schema) for _, each in fill.complete(track, pieces, old=True))
    numbers = np.concatenate([track.numbers(piece) for piece in pieces]) // NUMBERS_PER_IMAGE
    return pa.table({"key": encoded(images.select(fields)), "number": numbers, "op": images["op"]})


def _scatter(
    track: Track, pieces: Sequence[Piece], schema: Schema, count: int
) -> Iterator[tuple[int, int, bytes]]:
    entries = _entries(track, pieces, schema)
    bucket_of_row = buckets(entries["key"].combine_chunks(), count).to_numpy()
    entries, start = entries.take(np.argsort(bucket_of_row, kind="stable")), 0
    for bucket, rows in enumerate(np.bincount(bucket_of_row).tolist()):
        if rows:
            yield bucket, pieces[0].end, to_ipc(entries.slice(start, rows))
        start += rows


def _gather(keyed: bool, batches: list[tuple[int, bytes]]) -> BitMap64:
    return _alive([from_ipc(data) for _, data in batches], keyed)


def _alive(parts: Sequence[pa.Table], keyed: bool) -> BitMap64:
    """From entries in log order."""
    if not parts:
        return BitMap64()
    entries = pa.concat_tables(parts)
    (keys, last), ops = number_distinct(entries["key"].combine_chunks()), entries["op"].to_numpy()
    alive = last[ops[last] > 0] if keyed else _copies(keys, np.sign(ops).astype(np.int64))
    found = BitMap64(np.sort(entries["number"].to_numpy()[alive]).tolist())
    found.run_optimize()
    return found


def _copies(rows: NDArray[np.int32], signs: NDArray[np.int64]) -> NDArray[np.int64]:
    """Without a key, a removal takes the newest copy of its row, and does nothing if there is none.

    So a copy stays if the count of its row never again falls below what it brought that to.
    """
    order = np.lexsort((-np.arange(len(rows)), rows))  # by row, newest first
    # Each row's steps lie above those of the row before, so that none sees another's peaks.
    steps = np.cumsum(signs[order]) + 2 * len(rows) * rows[order].astype(np.int64)
    before = steps - signs[order]
    highest = np.maximum.accumulate(before)
    found: NDArray[np.int64] = order[steps > highest]
    return found
