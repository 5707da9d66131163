"""The keys that a part touches: where they are kept, and which files cannot hold them."""

from __future__ import annotations

from bisect import bisect_left
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.sinks.lake.parquet import BOUND_LENGTH, ordered
from tailrace.sinks.lake.store import Store, read, write
from tailrace.sinks.lake.table import WORK_FOLDER, Field, Layout, Stats, Version

INLINE_BYTES = 32 << 10
_SPANS = 64
_SORTED_KEYS = 50_000  # more keys than this leave no gap worth the sort
_PRUNING_COLUMNS = 4


@dataclass(frozen=True, slots=True)
class Spans:
    """Rising ranges that cover one column's values."""

    lows: list[Any]
    highs: list[Any]

    @classmethod
    def of(cls, column: pa.ChunkedArray) -> Spans:
        values = ordered(column)
        if len(values) > _SORTED_KEYS:
            low, high = pc.min_max(values).as_py().values()
            return cls([_cut(low)], [_cut(high)])
        order = pc.sort_indices(values).to_numpy()
        edges = np.linspace(0, len(order), min(_SPANS, len(order)) + 1).round().astype(np.int64)
        lows, highs = (values.take(order[rows]).to_pylist() for rows in (edges[:-1], edges[1:] - 1))
        return cls([*map(_cut, lows)], [*map(_cut, highs)])

    def meet(self, bounds: Stats) -> bool:
        first = 0 if bounds.lower is None else bisect_left(self.highs, _cut(bounds.lower))
        if first == len(self.lows):
            return False
        if bounds.upper is None:
            return True
        low = self.lows[first]
        return bool((low[: len(bounds.upper)] if isinstance(low, bytes) else low) <= bounds.upper)


def _cut(value: Any) -> Any:
    return value[:BOUND_LENGTH] if isinstance(value, bytes) else value


@dataclass(frozen=True, slots=True)
class Touched:
    """Identity columns, and for a table without a key a last column: how many copies of the row to remove."""

    count: int
    size: int
    spans: Mapping[int, Spans]  # by column id
    inline: bytes = b""
    path: str = ""

    @classmethod
    def save(
        cls, version: Version, layout: Layout, keys: pa.Table, copies: NDArray[np.int64] | None = None
    ) -> Touched:
        # Bounds say nothing of NULL or NaN.
        usable = [
            (field, column)
            for field, column in zip(layout.identity, keys.columns, strict=True)
            if not column.null_count and not field.column.type.startswith(("float", "list", "boolean"))
        ]
        spans = {field.column.id: Spans.of(column) for field, column in usable[:_PRUNING_COLUMNS]}
        if copies is not None:
            keys = keys.append_column("copies", pa.array(copies))
        buffer = pa.BufferOutputStream()
        with pa.ipc.new_stream(buffer, keys.schema) as writer:
            writer.write_table(keys)
        data = buffer.getvalue()
        if len(data) <= INLINE_BYTES:
            return cls(len(keys), len(data), spans, inline=data.to_pybytes())
        path = version.new_path(".keys", f"{version.root}/{WORK_FOLDER}")
        write(version.store, path, data, durable=False)  # after a power cut the batch is staged again
        return cls(len(keys), len(data), spans, path=path)

    def load(self, store: Store) -> pa.Table:
        return pa.ipc.open_stream(self.inline or read(store, self.path)).read_all()

    def may_be_in(self, layout: Layout, bounds: Callable[[Field], Stats]) -> bool:
        return all(
            self.spans[f.column.id].meet(bounds(f)) for f in layout.identity if f.column.id in self.spans
        )
