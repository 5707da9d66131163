"""The table and its batches as Parquet files, and what a lake must hold after them."""

from __future__ import annotations

from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common import lakes
from benchmarks.common.tally import Tally, verify
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema

SCHEMA = Schema.of(
    [
        Column("id", "int64", "bigint", nullable=False),
        Column("customer", "int32", "int"),
        Column("total", "decimal(12,2)", "decimal(12,2)"),
        Column("weight", "float64", "double"),
        Column("placed", "timestamp", "datetime(6)"),
        Column("status", "string", "varchar(16)"),
        Column("email", "string", "varchar(64)"),
        Column("note", "string", "varchar(1000)"),
    ],
    ["id"],
)
COLUMNS = ", ".join(column.name for column in SCHEMA.columns)

# The row of key `id`, which an update (`op` is AFTER) changes.
_VALUES = f"""id, (id * 7919 % 1000003)::INTEGER AS customer,
    (id * 104729 % 9999991 / 100 + (op = {Op.AFTER:d})::INTEGER)::DECIMAL(12,2) AS total,
    (id * 613 % 400009 / 4 + 0.125)::DOUBLE AS weight,
    TIMESTAMP '2024-01-01' + to_microseconds(id * 1000003) AS placed,
    if(op = {Op.AFTER:d}, 'returned', ['pending', 'shipped', 'delivered'][id % 3 + 1]) AS status,
    'customer' || id * 7919 % 1000003 || '@example.com' AS email,
    sha256(id::VARCHAR)[:56] AS note"""
# DuckDB reads every side here, so its own hash will do, and it is many times faster than `tally.checksum`.
_TALLY = f"SELECT count(*), sum(hash({COLUMNS})) FROM"


class Data:
    """`base` holds the table. Each of `batches` holds row images in log order, with their `op`."""

    def __init__(self, folder: Path, rows: int, changes: int, batches: int) -> None:
        folder.mkdir()
        self.rows = rows
        self.base = folder / "base.parquet"
        self.batches = [folder / f"batch-{number}.parquet" for number in range(batches)]
        updates, deletes, inserts = changes // 2, changes // 10, changes * 4 // 10
        touched = np.random.default_rng(0).choice(rows, (batches, updates + deletes), replace=False)
        ops = [Op.BEFORE, Op.AFTER] * updates + [Op.DELETE] * deletes + [Op.INSERT] * inserts
        with lakes.connect() as duck:
            keys = f"SELECT range AS id, {Op.INSERT:d} AS op FROM range({rows})"
            duck.sql(f"SELECT {_VALUES} FROM ({keys})").write_parquet(str(self.base))
            for number, (path, old) in enumerate(zip(self.batches, touched, strict=True)):
                new = rows + number * inserts + np.arange(inserts)
                ids = np.concatenate([np.repeat(old[:updates], 2), old[updates:], new])
                images = duck.from_arrow(pa.table({"id": ids, "op": np.array(ops, np.int8)}))
                pq.write_table(images.select(f"op, {_VALUES}").to_arrow_table(), path)
            # No key is in two batches, so their order does not matter.
            after = f"""(SELECT {COLUMNS} FROM read_parquet($base)
                WHERE id NOT IN (SELECT id FROM read_parquet($batches))
                UNION ALL SELECT {COLUMNS} FROM read_parquet($batches) WHERE op > 0)"""
            files = {"base": str(self.base), "batches": [str(path) for path in self.batches]}
            ((count, checksum),) = duck.execute(f"{_TALLY} {after}", files).fetchall()
        self._expected = Tally(inserts=count, checksum=checksum)

    def verify(self, contender: str, kind: str, table: Path) -> None:
        with lakes.connect() as duck:
            ((count, checksum),) = duck.execute(f"{_TALLY} {kind}_scan(?)", [str(table)]).fetchall()
        verify(contender, Tally(inserts=count, checksum=checksum), self._expected)
