"""Summing the diffs of equal rows, in bounded memory. Equal input gives equal output, in order too."""

from __future__ import annotations

import pickle
import tempfile
from collections.abc import Iterator
from typing import IO

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.model._encode import buckets
from tailrace.model.fold import number_distinct

Diffs = NDArray[np.int64]

_MEMORY = 128 << 20
_BUCKETS = 1024


class Consolidation:
    """Rows are bytes. Beyond `memory` they go to a temporary file, which is read back a bucket at a time."""

    def __init__(self, memory: int = _MEMORY) -> None:
        self._memory = memory
        self._parts: list[tuple[pa.Array, Diffs]] = []
        self._size = 0
        self._file: IO[bytes] | None = None
        self._spilled: dict[int, list[int]] = {}  # where each bucket's parts start

    def add(self, rows: pa.Array, diffs: Diffs) -> None:
        self._parts.append((rows, diffs))
        self._size += rows.nbytes + diffs.nbytes
        if self._size > self._memory:
            self._spill()

    def totals(self) -> Iterator[tuple[pa.Array, Diffs]]:
        """Each row once, and none whose diffs cancel."""
        if self._file is None:
            yield _summed(self._parts)
            return
        self._spill()
        with self._file as file:
            for _, starts in sorted(self._spilled.items()):
                yield _summed([(file.seek(start), pickle.load(file))[1] for start in starts])

    def _spill(self) -> None:
        rows, diffs = _summed(self._parts)
        self._parts, self._size = [], 0
        file = self._file = self._file or tempfile.TemporaryFile()  # noqa: SIM115
        of_row = buckets(rows, _BUCKETS).to_numpy()
        order = np.argsort(of_row, kind="stable")
        for some in np.split(order, np.flatnonzero(np.diff(of_row[order])) + 1) if len(rows) else ():
            self._spilled.setdefault(int(of_row[some[0]]), []).append(file.tell())
            pickle.dump((rows.take(some), diffs[some]), file)


def _summed(parts: list[tuple[pa.Array, Diffs]]) -> tuple[pa.Array, Diffs]:
    rows = pa.concat_arrays([pa.array([], pa.large_binary()), *(rows for rows, _ in parts)])
    numbers, last = number_distinct(rows)
    totals = np.zeros(len(last), np.int64)
    np.add.at(totals, numbers, np.concatenate([totals[:0], *(diffs for _, diffs in parts)]))
    kept = np.flatnonzero(totals)
    return rows.take(last[kept]), totals[kept]
