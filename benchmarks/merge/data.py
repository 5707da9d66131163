"""The table and its batches, made by DuckDB, and what a lake must hold after them."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import lakes
from benchmarks.common.tally import Tally, verify
from tailrace.model.changes import Op

# The row of key `id`, which an update (`op` is AFTER) changes.
_VALUES = f"""id, (id * 7919 % 1000003)::INTEGER AS customer,
    (id * 104729 % 9999991 / 100 + (op = {Op.AFTER:d})::INTEGER)::DECIMAL(12,2) AS total,
    (id * 613 % 400009 / 4 + 0.125)::DOUBLE AS weight,
    TIMESTAMP '2024-01-01' + to_microseconds(id * 1000003) AS placed,
    if(op = {Op.AFTER:d}, 'returned', ['pending', 'shipped', 'delivered'][id % 3 + 1]) AS status,
    'customer' || id * 7919 % 1000003 || '@example.com' AS email,
    sha256(id::VARCHAR)[:56] AS note"""
_AT_ONCE = 125_000  # about what capture gathers


class Data:
    """No key is in two batches."""

    def __init__(self, rows: int, changes: int, batches: int) -> None:
        self.changes, self.label = changes, f"{changes:,} changes on {rows:,} rows"
        self._rows, self._base = rows, Tally()
        updates, deletes, inserts = changes // 2, changes // 10, changes * 4 // 10
        ops = [Op.BEFORE, Op.AFTER] * updates + [Op.DELETE] * deletes + [Op.INSERT] * inserts
        self.batches: list[pa.Table] = []  # row images, with their `op`
        touched = np.random.default_rng(0).choice(rows, (batches, updates + deletes), replace=False)
        for number, old in enumerate(touched):
            new = rows + number * inserts + np.arange(inserts)
            ids = np.concatenate([np.repeat(old[:updates], 2), old[updates:], new])
            self.batches.append(_images(ids, np.array(ops, np.int8)))

    def base(self) -> Iterator[pa.Table]:
        """The table's rows before any batch."""
        self._base = Tally()
        for start in range(0, self._rows, _AT_ONCE):
            ids = np.arange(start, min(start + _AT_ONCE, self._rows))
            images = _images(ids, np.full(len(ids), Op.INSERT, np.int8))
            self._base += _net(images)
            yield images.drop_columns("op")

    def write(self, folder: Path, batches: int) -> list[Path]:
        """The table, then some batches less their old rows, as Parquet files."""
        paths = [folder / f"{number}.parquet" for number in range(batches + 1)]
        with pq.ParquetWriter(paths[0], self.batches[0].drop_columns("op").schema) as writer:
            for rows in self.base():
                writer.write_table(rows)
        for path, images in zip(paths[1:], self.batches, strict=False):
            pq.write_table(images.filter(images["op"].to_numpy() != Op.BEFORE), path)
        return paths

    def verify(self, contender: str, kind: str, table: Path, batches: int) -> None:
        verify(contender, lakes.hashed(kind, table), sum(map(_net, self.batches[:batches]), self._base))


def _images(ids: np.ndarray, ops: np.ndarray) -> pa.Table:
    with lakes.connect() as duck:
        return duck.from_arrow(pa.table({"id": ids, "op": ops})).select(f"op, {_VALUES}").to_arrow_table()


def _net(images: pa.Table) -> Tally:
    with lakes.connect() as duck:
        sums = f"sum(sign(op)), sum(sign(op)::HUGEINT * {lakes.ROW_HASH})"
        ((count, total),) = duck.from_arrow(images).aggregate(sums).fetchall()
    return Tally(inserts=count, checksum=total)
