"""What a part's changes come to: the rows to write, and the keys whose older rows must go."""

from __future__ import annotations

from collections import deque
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model.changes import as_rows
from tailrace.model.fold import is_last, net_counts, where
from tailrace.model.runs import runs
from tailrace.model.schema import Schema
from tailrace.sinks.lake.parquet import GROUP_ROWS

_STEP_BYTES = 4 << 20


@dataclass(frozen=True, slots=True)
class Net:
    rows: Iterator[pa.Table]
    keys: pa.Table
    copies: NDArray[np.int64] | None = None  # without a key: how many of each of `keys` go


def net_of(changes: Iterable[pa.Table], schema: Schema) -> Net:
    """`changes` has at least one table."""
    identity = [column.field for column in schema.identity]
    if schema.key:
        return _keyed(changes, schema, identity)
    images, counts = net_counts(pa.concat_tables(changes), schema)
    gone, copies = counts < 0, np.repeat(np.arange(len(images)), np.maximum(counts, 0))
    live = (images.take(copies[i : i + GROUP_ROWS]) for i in range(0, len(copies), GROUP_ROWS))
    return Net((as_rows(each, schema) for each in live), images.select(identity).filter(gone), -counts[gone])


def _keyed(changes: Iterable[pa.Table], schema: Schema, identity: list[str]) -> Net:
    """Of old images only the keys are held, since fresh memory costs more than all the work done in it."""
    keys, signs, held = [], [], deque[pa.Table]()
    for images in map(pa.concat_tables, runs(changes, pa.Table.get_total_buffer_size, _STEP_BYTES)):
        keys.append(images.select(identity))
        signs.append(images["op"].to_numpy() > 0)
        held.append(where(as_rows(images, schema), signs[-1]))
    every = pa.concat_tables(keys)
    last = is_last(every, schema)
    kept = np.split(last[np.concatenate(signs)], np.cumsum([len(rows) for rows in held])[:-1])
    return Net((where(held.popleft(), keep) for keep in kept), every.filter(last))
