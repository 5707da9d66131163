"""Unlogged tables that hold a part's net effect until its commit.

Each has the columns `c<id>` and `copies`: how many of the row to add, or if negative to remove. With a key
only its sign counts.
"""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import psycopg
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from tailrace.model.fold import last_per_key, net_counts
from tailrace.model.schema import Column, Schema
from tailrace.model.sink import TableBatch
from tailrace.model.spec import SinkSpec
from tailrace.sinks.postgres.connection import Connection, begin, run
from tailrace.sinks.postgres.names import OWN_SCHEMA, digest, table_name
from tailrace.sinks.postgres.types import map_elements, sql_types, stored

_SLICE_BYTES = 4 << 20
_ABANDONED_AFTER = 86400  # seconds
_NAME = re.compile(r"s_\w{8}_(?P<table>\w{12})_(?P<plan>\w+)_(?P<time>\w+)_\w{12}")
_CSV = pa.csv.WriteOptions(include_header=False)  # quotes all text, so that only NULL is an empty field


@dataclass(frozen=True, slots=True)
class Part:
    table: str
    rows: int
    removals: int
    null_keys: bool
    distinct: bool


def reduce(changes: Iterable[pa.Table], schema: Schema, distinct: bool) -> Iterator[pa.Table]:
    """The net effect as `copies` and the schema's columns. A snapshot passes through a batch at a time."""
    pieces = (piece for piece in changes if len(piece))
    if not distinct:
        pieces = (pa.concat_tables(everything) for everything in [list(pieces)] if everything)
    for piece in pieces:
        if not distinct and not schema.key:
            piece, copies = net_counts(piece, schema)
        else:
            piece = piece if distinct else last_per_key(piece, schema)
            copies = np.sign(piece["op"].to_numpy())
        if len(piece):
            yield piece.select([c.field for c in schema.columns]).add_column(0, "copies", pa.array(copies))


def write(
    connection: Connection, spec: SinkSpec, batch: TableBatch, pieces: Iterable[pa.Table], distinct: bool
) -> Part:
    schema, types = batch.schema, sql_types(batch.schema)
    unique = f"{batch.plan:x}_{int(time.time()):x}_{uuid.uuid4().hex[:12]}"
    name = f"{OWN_SCHEMA}.{_prefix(spec)}{digest(*table_name(batch.table))}_{unique}"
    columns = ", ".join(f"c{column.id} {types[column.id]}" for column in schema.columns)
    begin(connection)
    run(
        connection, f"CREATE UNLOGGED TABLE {name} (copies bigint, {columns}) WITH (autovacuum_enabled = off)"
    )
    rows = removals = null_keys = 0
    with connection.cursor().copy(f"COPY {name} FROM STDIN (FORMAT csv, FREEZE)".encode()) as copy:
        for piece in pieces:
            rows += len(piece)
            removals += pc.sum(pc.less(piece["copies"], 0)).as_py()
            null_keys += sum(piece[column.field].null_count for column in schema.key_columns)
            for some in piece.to_batches(max(1, len(piece) * _SLICE_BYTES // max(1, piece.nbytes))):
                copy.write(memoryview(_csv(some, schema)))
    run(connection, "COMMIT")
    return Part(name, rows, removals, null_keys > 0, distinct)


def sweep(connection: Connection, spec: SinkSpec, batches: Sequence[TableBatch]) -> None:
    """Drop what was staged for these committed batches or earlier ones, by us, a rival or a crashed task."""
    plans = {digest(*table_name(batch.table)): batch.plan for batch in batches}
    listed = "SELECT relname FROM pg_class WHERE relnamespace = %s::regnamespace AND starts_with(relname, %s)"
    with suppress(psycopg.Error):  # the next commit tries again
        spent = [
            name
            for (name,) in run(connection, listed, [OWN_SCHEMA, _prefix(spec)]).fetchall()
            if (parts := _NAME.fullmatch(name))
            and (
                int(parts["plan"], 16) <= plans.get(parts["table"], 0)
                or (
                    int(parts["plan"], 16) < max(plans.values())
                    and int(parts["time"], 16) < time.time() - _ABANDONED_AFTER
                )
            )
        ]
        for start in range(0, len(spent), 100):
            names = ", ".join(f"{OWN_SCHEMA}.{name}" for name in spent[start : start + 100])
            run(connection, f"BEGIN; SET LOCAL lock_timeout = '200ms'; DROP TABLE IF EXISTS {names}; COMMIT")


def _prefix(spec: SinkSpec) -> str:
    return f"s_{digest(spec.owner, spec.name)[:8]}_"


def _csv(rows: pa.RecordBatch, schema: Schema) -> pa.Buffer:
    cells = [_cells(rows[column.field], column) for column in schema.columns]
    out = pa.BufferOutputStream()
    pa.csv.write_csv(pa.record_batch([rows["copies"], *cells], rows.schema.names), out, _CSV)
    return out.getvalue()


def _cells(values: pa.Array, column: Column) -> pa.Array:
    values = stored(values, column)
    if not pa.types.is_list(values.type):
        return _scalars(values)
    return pc.binary_join_element_wise("{", pc.binary_join(map_elements(values, _elements), ","), "}", "")


def _scalars(values: pa.Array) -> pa.Array:
    if pa.types.is_timestamp(values.type):
        return values.cast(pa.timestamp("us"))  # the session is in UTC, and zones are slow to print
    if not pa.types.is_binary(values.type) or not len(values):
        return values
    _, bounds, data = values.buffers()
    offsets = np.frombuffer(bounds, np.int32, len(values) + 1, 4 * values.offset)
    digits = memoryview(data or b"")[offsets[0] : offsets[-1]].hex().encode()
    buffers = [None, pa.py_buffer((offsets - offsets[0]) * 2), pa.py_buffer(digits)]
    prefix = pc.if_else(values.is_valid(), "\\x", pa.scalar(None, pa.string()))
    return pc.binary_join_element_wise(prefix, pa.Array.from_buffers(pa.string(), len(values), buffers), "")


def _elements(values: pa.Array) -> pa.Array:
    texts = _scalars(values).cast(pa.string())
    texts = pc.replace_substring(pc.replace_substring(texts, "\\", "\\\\"), '"', '\\"')
    return pc.fill_null(pc.binary_join_element_wise('"', texts, '"', ""), "NULL")
