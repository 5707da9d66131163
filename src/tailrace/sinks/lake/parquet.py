"""Writing data files with their statistics, and reading ours and others'."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyroaring import BitMap64

from tailrace.model.errors import Damaged
from tailrace.sinks.lake.positions import as_array
from tailrace.sinks.lake.store import Store
from tailrace.sinks.lake.table import FIELD_ID, REWRITE, DataFile, Field, Layout, Partition, Stats, Version

FILE_BYTES = 128 << 20
FILE_ROWS = 4_000_000
GROUP_BYTES = 32 << 20  # in memory
GROUP_ROWS = 250_000
BOUND_LENGTH = 64
_SAMPLE_BYTES = 64 << 10


def write_files(
    version: Version,
    layout: Layout,
    tables: Iterable[pa.Table],
    partition: Partition = (),
    sort: bool = False,
) -> list[DataFile]:
    """Write one partition's rows, with the layout's columns in order, holding one row group at a time.

    With `sort`, each group is in the order of the key's first column.
    """
    schema = pa.schema([field.arrow for field in layout.fields])
    groups = _row_groups(pa.Table.from_arrays(table.columns, schema=schema) for table in tables)
    if sort:
        groups = (_sorted(group, layout.identity[0].name) for group in groups)
    return [_write_file(version, layout, partition, first, groups) for first in groups]


def _sorted(rows: pa.Table, name: str) -> pa.Table:
    keys = rows[name]
    return rows if pc.all(pc.less(keys[:-1], keys[1:])).as_py() else rows.take(pc.sort_indices(keys))


def _row_groups(tables: Iterable[pa.Table]) -> Iterator[pa.Table]:
    held: list[pa.Table] = []
    fill = 0.0
    for table in tables:
        share = max(1 / GROUP_ROWS, table.nbytes / max(len(table), 1) / GROUP_BYTES)  # of a group, per row
        while len(table):
            count = min(len(table), int((1 - fill) / share) + 1)
            held.append(table.slice(0, count))
            table = table.slice(count)
            fill += count * share
            if fill >= 1:
                yield pa.concat_tables(held)
                held, fill = [], 0.0
    if held:
        yield pa.concat_tables(held)


def _write_file(
    version: Version, layout: Layout, partition: Partition, first: pa.Table, more: Iterator[pa.Table]
) -> DataFile:
    path, rows = version.new_path(), 0
    stats = {field.column.id: Stats() for field in layout.fields}
    # A footer's bounds skip NaN, and readers then skip its row. A later row group may bring one.
    bounded = [f.name for f in layout.fields if not f.column.type.startswith(("float", "list"))]
    stored = [index for index, field in enumerate(layout.fields) if field not in layout.implied]
    repeating = [name for name in first.column_names if _repeats(first[name])]
    codecs = {
        _leaf(f.name, f.type): "snappy" if f.name in repeating else _codec(first[f.name])
        for f in first.schema
    }
    with version.store.create(path) as stream:
        with pq.ParquetWriter(
            stream,
            first.select(stored).schema,
            compression=codecs,
            data_page_version="1.0",
            use_dictionary=repeating,
            write_statistics=bounded,
            store_decimal_as_integer=True,
            store_schema=False,
        ) as writer:
            for group in chain([first], more):
                writer.write_table(group.select(stored), row_group_size=len(group))
                rows += len(group)
                stats = {id: _widen(stats[id], c) for id, c in zip(stats, group.columns, strict=True)}
                if rows >= FILE_ROWS or stream.tell() >= FILE_BYTES:
                    break
        size = stream.tell()
    stats = {id: _finish(each) for id, each in stats.items()}
    return DataFile(path, rows, size, stats=stats, partition=partition)


def _repeats(column: pa.ChunkedArray) -> bool:
    """Whether a dictionary would pay. Building one for unique values takes most of a write's time."""
    if len(column) < 256 or pa.types.is_list(column.type):
        return False
    sample = column.slice(0, 4096)
    return bool(len(pc.unique(sample)) < 0.9 * (len(sample) - sample.null_count))


def _leaf(name: str, kind: pa.DataType) -> str:
    """Parquet's path to a column's values. One that `compression` does not name is left uncompressed."""
    return _leaf(f"{name}.list.element", kind.value_type) if pa.types.is_list(kind) else name


def _codec(column: pa.ChunkedArray) -> str:
    """None for long values that hardly shrink, such as hashes. Trying takes half of a write's time."""
    long = column.nbytes >= max(16 * _SAMPLE_BYTES, 40 * len(column))
    if not long or column.type not in (pa.string(), pa.binary()):
        return "snappy"
    rows = 1 + _SAMPLE_BYTES * len(column) // column.nbytes
    for start in 0, len(column) // 2, len(column) - rows:
        sample = pa.concat_arrays(column.slice(start, rows).chunks).buffers()[2]
        if not sample or len(pa.compress(sample, "snappy")) <= len(sample) * 7 / 8:
            return "snappy"
    return "none"


def ordered(column: pa.ChunkedArray) -> pa.ChunkedArray:
    """The column in the type that its bounds have."""
    if pa.types.is_string(column.type):
        return column.cast(pa.binary())
    if pa.types.is_temporal(column.type):
        return column.cast(pa.int32() if pa.types.is_date(column.type) else pa.int64())
    return column


def _widen(stats: Stats, column: pa.ChunkedArray) -> Stats:
    nulls, nans, lower, upper = stats.nulls + column.null_count, stats.nans, stats.lower, stats.upper
    if pa.types.is_floating(column.type):
        nans += pc.sum(pc.is_nan(column)).as_py() or 0
    if not pa.types.is_list(column.type) and column.null_count < len(column):
        low, high = pc.min_max(ordered(column)).as_py().values()
        lower, upper = (low, high) if lower is None else (min(lower, low), max(upper, high))
    return Stats(nulls, nans, lower, upper)


def _finish(stats: Stats) -> Stats:
    lower, upper = stats.lower, stats.upper
    if stats.nans:
        lower = upper = None
    elif isinstance(lower, float):  # some readers put -0.0 below 0.0
        lower, upper = lower or -0.0, upper or 0.0
    elif isinstance(lower, bytes):  # long enough for `shortened` to see that it must cut
        lower, upper = lower[: 4 * BOUND_LENGTH + 4], upper[: 4 * BOUND_LENGTH + 4]
    return Stats(stats.nulls, stats.nans, lower, upper)


def shortened(stats: Stats, text: bool) -> tuple[bytes, bytes] | None:
    """Text or binary bounds of a size fit for metadata. A cut maximum is raised, so it is still a bound."""
    if not text:
        upper = stats.upper
        if len(upper) > BOUND_LENGTH:
            stem = upper[:BOUND_LENGTH].rstrip(b"\xff")
            if not stem:
                return None
            upper = stem[:-1] + bytes([stem[-1] + 1])
        return stats.lower[:BOUND_LENGTH], upper
    low, high = stats.lower.decode(errors="ignore"), stats.upper.decode(errors="ignore")
    if len(high) > BOUND_LENGTH:
        prefix = high[:BOUND_LENGTH].rstrip("\U0010ffff")
        if not prefix:
            return None
        high = prefix[:-1] + ("\ue000" if prefix[-1] == "\ud7ff" else chr(ord(prefix[-1]) + 1))
    return low[:BOUND_LENGTH].encode(), high.encode()


@contextmanager
def opened(store: Store, path: str, **options: Any) -> Iterator[pq.ParquetFile]:
    with store.open(path) as stream:
        try:
            yield pq.ParquetFile(stream, coerce_int96_timestamp_unit="us", pre_buffer=False, **options)
        except (pa.ArrowInvalid, OSError) as error:
            # pyarrow reports bad bytes as an OSError too, but one that has no number.
            if isinstance(error, OSError) and (error.errno or "AWS Error" in str(error)):
                raise
            raise Damaged(f"The lake file {path} is damaged: {error}", REWRITE) from None


def read_rows(
    store: Store, data: DataFile, layout: Layout, fields: Sequence[Field], dead: BitMap64 | None = None
) -> Iterator[pa.Table]:
    """A file's rows less the `dead`, under the columns' own names and types. What it lacks is NULL."""
    schema = pa.schema([(field.column.name, field.column.arrow) for field in fields])
    gone = as_array(dead or BitMap64())
    implied = dict(zip(layout.implied, data.partition, strict=False))
    with opened(store, data.path) as file:
        found = _names_in(file.schema_arrow, fields, layout.by_id)
        names = [None if field in implied else name for field, name in zip(fields, found, strict=True)]
        # By number, since pyarrow takes a dot in a name for nesting.
        leaves = [i for i, parts in enumerate(file.reader.column_paths) if parts[0] in names]
        start = 0
        for index in range(file.num_row_groups):
            count = file.metadata.row_group(index).num_rows
            low, high = np.searchsorted(gone, [start, start + count])
            if high - low < count:
                group = file.reader.read_row_group(index, column_indices=leaves, use_threads=False)
                columns = [
                    _filled(implied.get(field), kind, count) if name is None else group[name].cast(kind)
                    for field, name, kind in zip(fields, names, schema.types, strict=True)
                ]
                rows = pa.Table.from_arrays(columns, schema=schema)
                if high > low:
                    keep = np.ones(count, np.bool_)
                    keep[gone[low:high] - start] = False
                    rows = rows.filter(keep)
                yield rows
            start += count


def _filled(value: Any, kind: pa.DataType, count: int) -> pa.Array:
    return pa.nulls(count, kind) if value is None else pa.repeat(pa.scalar(value, kind), count)


def _names_in(schema: pa.Schema, fields: Sequence[Field], by_id: bool) -> list[str | None]:
    if by_id and (
        ids := {int(f.metadata[FIELD_ID]): f.name for f in schema if FIELD_ID in (f.metadata or ())}
    ):
        return [ids.get(field.ids[0]) if field.ids else None for field in fields]
    names = {name.lower(): name for name in schema.names}
    return [names.get(field.name.lower()) for field in fields]
