"""What the producer needs to know of each record, worked out a column at a time."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.sinks.kafka.topics import Facts

OVERHEAD = 160  # more than the framing of a record, of its batch, and of compression
_BY_KEY = -1


def sizes_of(records: pa.Table) -> NDArray[np.int64]:
    def lengths(values: pa.ChunkedArray) -> NDArray[np.int64]:
        return np.asarray(pc.binary_length(values).fill_null(0), np.int64)

    sizes = lengths(records["key"]) + lengths(records["value"]) + OVERHEAD
    if records["headers"].null_count < len(records):
        headers = records["headers"].combine_chunks()
        flat = headers.flatten()
        own = lengths(flat.field("key")) + lengths(flat.field("value")) + 10
        np.add.at(sizes, np.asarray(pc.list_parent_indices(headers)), own)
    return sizes


def partitions_of(records: pa.Table, codes: NDArray[np.int32], topics: list[Facts]) -> NDArray[np.int64]:
    spread = records["spread"]
    counts = np.array([facts.partitions for facts in topics])[codes]
    return np.where(np.asarray(spread.is_null()), _BY_KEY, np.asarray(spread.fill_null(0)) % counts)


def headers_of(records: pa.Table) -> list[tuple[int, list[tuple[str, str | bytes | None]]]]:
    """Of the rows that have any."""
    column = records["headers"]
    if column.null_count == len(column):
        return []
    rows = np.flatnonzero(np.asarray(pc.list_value_length(column).fill_null(0)))
    lists = ([(each["key"], each["value"]) for each in headers] for headers in column.take(rows).to_pylist())
    return list(zip(rows.tolist(), lists, strict=True))
