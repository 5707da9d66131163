"""Change batches: Arrow batches with one row per row image, in log order.

An update is two adjacent images, BEFORE then AFTER. So "the last image of each key" is the table's new
state even when keys move, and counting images as +1 or -1 gives that of a table without a key.
"""

from __future__ import annotations

from enum import IntEnum
from functools import lru_cache

import pyarrow as pa

from tailrace.model.schema import Column, Schema


class Op(IntEnum):
    """Positive images add a row, negative ones remove it."""

    DELETE = -2
    BEFORE = -1
    TRUNCATE = 0  # made by capture from a `Truncated` event; never reaches a sink's `stage`
    INSERT = 1
    AFTER = 2
    READ = 3  # read from the table, not from the log


META = (
    pa.field("op", pa.int8()),
    # The row of the accompanying transactions batch. 0 in a fragment and in a read.
    pa.field("transaction", pa.int32()),
    # Rises by one per image across all tables of one `Changes` event, or of all fragments of a transaction.
    pa.field("order", pa.int64()),
    # NULL if the image is complete. Otherwise bit i (lowest first) says that the log left out the schema's
    # i-th column, whose cell then holds NULL. Key columns are never absent.
    pa.field("absent", pa.binary()),
)

# One row per source transaction. A source may append columns of its own, such as `xid` (int64).
TRANSACTIONS = pa.schema([pa.field("id", pa.string()), pa.field("commit_time", pa.timestamp("us", "UTC"))])


@lru_cache(maxsize=4096)
def batch_schema(schema: Schema) -> pa.Schema:
    """The Arrow schema of a change batch: `META`, then each column under its id."""
    return pa.schema([*META, *(pa.field(c.field, c.arrow) for c in schema.columns)])


def conform(changes: pa.Table, schema: Schema) -> pa.Table:
    """Complete images of any version of a table under `schema`: columns match by id."""
    target = batch_schema(schema)
    if changes.schema.equals(target):
        return changes
    have = set(changes.column_names)
    columns = [
        changes[c.field] if c.field in have else initial(schema, c, len(changes)) for c in schema.columns
    ]
    return pa.Table.from_arrays([*(changes[f.name] for f in META), *columns], schema=target)


def initial(schema: Schema, column: Column, count: int) -> pa.Array:
    """A column's values in rows from before it was added."""
    value = schema.initial_value(column)
    return pa.repeat(value, count) if value.is_valid else pa.nulls(count, column.arrow)


def as_changes(rows: pa.Table, schema: Schema, op: Op = Op.READ) -> pa.Table:
    """Wrap rows, whose columns are those of `schema` in order, as images of one kind."""
    count = len(rows)
    meta = [
        pa.repeat(pa.scalar(op.value, pa.int8()), count),
        pa.repeat(pa.scalar(0, pa.int32()), count),
        pa.arange(0, count),
        pa.nulls(count, pa.binary()),
    ]
    return pa.Table.from_arrays([*meta, *rows.columns], schema=batch_schema(schema))


def with_op(images: pa.Table, op: Op) -> pa.Table:
    """The same images, all of one kind."""
    return images.set_column(0, "op", pa.repeat(pa.scalar(op.value, pa.int8()), len(images)))


def as_rows(changes: pa.Table, schema: Schema) -> pa.Table:
    """The images' values, under the columns' names."""
    return changes.select([c.field for c in schema.columns]).rename_columns([c.name for c in schema.columns])
