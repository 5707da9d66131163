"""Journal batches, and what goes with them, as the rows of a DataFrame.

One query serves any number of tables, so a partition is a stream of pickles, cut into rows. The JVM copies
a row about ten times. Small ones stay in the processor's cache meanwhile, and need no fresh memory.
"""

from __future__ import annotations

import io
import pickle
from collections.abc import Iterable, Iterator
from typing import Any

import numpy as np
import pyarrow as pa

ROWS = "data binary"
_ROW_BYTES = 64 << 10
_BATCH_BYTES = 4 * _ROW_BYTES


def to_rows(items: Iterable[object]) -> Iterator[pa.RecordBatch]:
    held: list[bytes] = []
    size = 0
    for item in items:
        held.append(pickle.dumps(item, 5))
        if (size := size + len(held[-1])) >= _BATCH_BYTES:
            yield from _batches(b"".join(held))
            held, size = [], 0
    yield from _batches(b"".join(held))


def _batches(data: bytes) -> Iterator[pa.RecordBatch]:
    whole = pa.py_buffer(data)
    for start in range(0, len(data), _BATCH_BYTES):
        part = whole[start : start + _BATCH_BYTES]
        ends = np.append(np.arange(0, len(part), _ROW_BYTES), len(part)).astype(np.int32)
        rows = pa.Array.from_buffers(pa.binary(), len(ends) - 1, [None, pa.py_buffer(ends), part])
        yield pa.record_batch([rows], ["data"])


def from_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[Any]:
    return from_bytes(_joined(batch.column(0)) for batch in batches if len(batch))


def from_bytes(chunks: Iterable[bytes | pa.Buffer]) -> Iterator[Any]:
    stream = io.BufferedReader(_Stream(iter(chunks)))
    while stream.peek(1):
        yield pickle.load(stream)


def _joined(rows: pa.Array) -> pa.Buffer:
    _, offsets, data = rows.buffers()
    ends = np.frombuffer(offsets, np.int64 if pa.types.is_large_binary(rows.type) else np.int32)
    return data[ends[rows.offset] : ends[rows.offset + len(rows)]]


class _Stream(io.RawIOBase):
    def __init__(self, chunks: Iterator[bytes | pa.Buffer]) -> None:
        self._chunks, self._left = chunks, memoryview(b"")

    def readable(self) -> bool:
        return True

    def readinto(self, room: Any) -> int:
        if not self._left:
            self._left = memoryview(next(self._chunks, b"")).cast("B")
        count = min(len(room), len(self._left))
        room[:count], self._left = self._left[:count], self._left[count:]
        return count
