"""Folding images into their net effect. NULL equals NULL, NaN equals NaN, and text is compared as bytes."""

from __future__ import annotations

from collections.abc import Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.model._encode import are_last, encode
from tailrace.model.schema import Column, Schema


def encoded(table: pa.Table) -> pa.Array:
    """Each row as bytes that are equal exactly when the rows are."""
    chunks = [encode(batch) for batch in table.to_batches()]
    return chunks[0] if len(chunks) == 1 else pa.chunked_array(chunks, pa.large_binary()).combine_chunks()


def comparable(table: pa.Table) -> pa.Array:
    """One array that stands for all columns in `is_in` and the like. A lone integer stands for itself."""
    if table.num_columns == 1 and pa.types.is_integer(table.schema[0].type):
        return table.column(0).combine_chunks()
    return encoded(table)


def values_of(changes: pa.Table, columns: Sequence[Column]) -> pa.Array:
    return comparable(changes.select([c.field for c in columns]))


def number_distinct(values: pa.Array) -> tuple[NDArray[np.int32], NDArray[np.int64]]:
    """A number for each value, equal for equal values, and for each number the last row that has it."""
    codes = pc.dictionary_encode(values, null_encoding="encode")
    numbers = codes.indices.to_numpy()
    last = np.zeros(len(codes.dictionary), np.int64)
    np.maximum.at(last, numbers, np.arange(len(numbers)))
    return numbers, last


def last_per_key(changes: pa.Table, schema: Schema) -> pa.Table:
    """The last image of each key, in log order: positive if the key has a row, negative if not."""
    return where(changes, is_last(changes, schema))


def where(rows: pa.Table, keep: NDArray[np.bool_]) -> pa.Table:
    """A filter that copies nothing if it keeps all."""
    return rows if keep.all() else rows.filter(keep)


def is_last(changes: pa.Table, schema: Schema) -> NDArray[np.bool_]:
    """For each image, whether none after it has its key."""
    keys = values_of(changes, schema.key_columns)
    if pa.types.is_integer(keys.type) and not keys.null_count:
        return np.frombuffer(are_last(keys.to_numpy().astype(np.int64, copy=False)), np.bool_)
    keep = np.zeros(len(changes), np.bool_)
    keep[number_distinct(keys)[1]] = True
    return keep


def net_counts(changes: pa.Table, schema: Schema) -> tuple[pa.Table, NDArray[np.int64]]:
    """For a table without a key: an image of each row whose number of copies changed, and by how many."""
    numbers, last = number_distinct(values_of(changes, schema.live))
    counts = np.zeros(len(last), np.int64)
    np.add.at(counts, numbers, np.sign(changes["op"].to_numpy()))
    changed = np.flatnonzero(counts)
    return changes.take(last[changed]), counts[changed]


def net_copies(changes: pa.Table, schema: Schema) -> tuple[pa.Table, NDArray[np.int8]]:
    """`net_counts` with an image for each copy, and its sign: 1 if it comes, -1 if it goes.

    Only the sign says which, not the `op` that the image still has.
    """
    rows, counts = net_counts(changes, schema)
    copies = np.repeat(np.arange(len(rows)), np.abs(counts))
    return rows.take(copies), np.sign(counts).astype(np.int8)[copies]


def overdrawn(changes: pa.Table, schema: Schema) -> bool:
    """For a table without a key: whether a row was ever removed that was not there.

    A sink ignores such a removal, so its copies of that row are then more than the images add up to.
    """
    numbers, _ = number_distinct(values_of(changes, schema.live))
    by_row = np.argsort(numbers, kind="stable")
    signs = np.sign(changes["op"].to_numpy())[by_row].astype(np.int64)
    totals = np.cumsum(signs)
    firsts = np.searchsorted(numbers[by_row], numbers[by_row])
    return bool(np.any(totals < (totals - signs)[firsts]))


def content(changes: pa.Table, schema: Schema) -> pa.Table:
    """An image of each row that an empty table holds after `changes`."""
    if schema.key:
        last = last_per_key(changes, schema)
        return last.filter(pc.greater(last["op"], 0))
    rows, counts = net_counts(changes, schema)
    return rows.take(np.repeat(np.arange(len(rows)), np.maximum(counts, 0)))
