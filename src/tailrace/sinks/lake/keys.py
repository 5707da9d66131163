"""The keys of a data file's rows, in the smallest form that finds a row quickly. Each process caches them."""

from __future__ import annotations

from collections.abc import Container, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model._encode import buckets
from tailrace.model.fold import encoded
from tailrace.sinks.lake.cache import FileCache
from tailrace.sinks.lake.parquet import ordered, read_rows
from tailrace.sinks.lake.table import DataFile, Layout, Version

_CACHED_FILE = 128 << 20
_GOLDEN = np.uint64(0x9E3779B97F4A7C15)  # multiplying by it spreads consecutive numbers evenly


@dataclass(frozen=True, slots=True)
class Keys:
    """Of consecutive rows from `start` on: int64 where one number is the whole key, otherwise `encoded`."""

    start: int
    values: pa.Array
    digests: NDArray[np.int32]

    @property
    def size(self) -> int:
        return int(self.values.nbytes) + self.digests.nbytes


@dataclass(frozen=True, slots=True)
class Rising:
    """Numbers that rise, as a snapshot or a counter leaves them. They need no hashing, and little room."""

    start: int
    low: int
    high: int
    firsts: NDArray[np.unsignedinteger]  # less `low`: of each run of consecutive numbers, or else all
    edges: NDArray[np.int32] | None  # the row at which each run starts, and then the number of rows

    @classmethod
    def of(cls, start: int, numbers: NDArray[np.int64]) -> Rising:
        low, high = int(numbers[0]), int(numbers[-1])
        if high - low == len(numbers) - 1:
            return cls(start, low, high, np.zeros(1, np.uint64), np.array([0, len(numbers)], np.int32))
        above = (numbers - numbers[0]).astype(np.uint32 if high - low < 2**32 else np.uint64)
        breaks = np.flatnonzero(np.diff(above) != 1) + 1
        if 2 * len(breaks) >= len(numbers):
            return cls(start, low, high, above, None)
        edges = np.concatenate([[0], breaks, [len(numbers)]]).astype(np.int32)
        return cls(start, low, high, above[edges[:-1]], edges)

    @property
    def size(self) -> int:
        return self.firsts.nbytes + (0 if self.edges is None else self.edges.nbytes)

    def rows(self, numbers: NDArray[np.int64]) -> NDArray[np.int64]:
        """Of those that it has. All lie from `low` to `high`."""
        above = (numbers - self.low).astype(self.firsts.dtype)
        runs = np.searchsorted(self.firsts, above, "right") - 1
        within = above - self.firsts[runs]
        if self.edges is None:
            return np.asarray(runs[within == 0] + self.start)
        found = within < (self.edges[runs + 1] - self.edges[runs]).astype(within.dtype)
        return np.asarray(self.edges[runs[found]] + within[found].astype(np.int64) + self.start)


_KEYS: FileCache[list[Keys | Rising]] = FileCache(384 << 20)


def digests(values: pa.Array) -> NDArray[np.int32]:
    if values.type == pa.large_binary():
        return np.asarray(buckets(values, 2**31 - 1).to_numpy())
    return np.asarray(values.to_numpy().view(np.uint64) * _GOLDEN >> np.uint64(33), np.int32)


def is_number(layout: Layout) -> bool:
    """Whether the key is one column that usually fits in an int64. An unsigned BIGINT is decimal(20,0)."""
    kind = layout.identity[0].column.arrow
    whole = pa.types.is_integer(kind) or pa.types.is_temporal(kind) or getattr(kind, "scale", None) == 0
    return len(layout.schema.key) == 1 and whole


def of_file(version: Version, layout: Layout, file: DataFile) -> Iterator[Keys | Rising]:
    name = file.path, file.size, layout.identity, is_number(layout)
    if (known := _KEYS.get(name)) is not None:
        yield from known
        return
    kept, start, size = [], 0, 0
    for rows in read_rows(version.store, file, layout, layout.identity):
        keys = _keys_of(rows, start, is_number(layout))
        yield keys
        start += len(rows)
        size += keys.size
        if size <= _CACHED_FILE:
            kept.append(keys)
    if size <= _CACHED_FILE:
        _KEYS.put(name, kept, size)


def keep(version: Version, paths: Container[str]) -> None:
    """Forget the keys of the table's other files."""
    _KEYS.keep(version.data_folder, paths)


def _keys_of(rows: pa.Table, start: int, number: bool) -> Keys | Rising:
    if number and not rows.column(0).null_count:
        try:
            values = ordered(rows.column(0)).cast(pa.int64()).combine_chunks()
        except pa.ArrowInvalid:  # a decimal beyond int64
            pass
        else:
            numbers = values.to_numpy()
            if (numbers[1:] > numbers[:-1]).all():
                return Rising.of(start, numbers)
            return Keys(start, values, digests(values))
    values = encoded(rows)
    return Keys(start, values, digests(values))
