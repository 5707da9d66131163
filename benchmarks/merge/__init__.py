"""A small batch of changes on a large lake table, beside Spark's own MERGE, and on one ten times as large."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Bench, say
from benchmarks.common.lakes import FORMATS
from benchmarks.common.measure import median
from benchmarks.common.orders import NAMES, TABLE
from benchmarks.common.plain_spark import MERGES, VERSIONS, PlainSpark
from benchmarks.common.report import Row, Table
from benchmarks.merge import ours
from benchmarks.merge.data import Data
from tailrace.model.changes import Op

_WARM_UP, _TIMED = 4, 5


def run(bench: Bench) -> Iterator[Table]:
    changes, rows = bench.scaled(25_000, 10), bench.scaled(10_000_000, 1000)
    small, large = (Data(size, changes, len(FORMATS) * (_WARM_UP + _TIMED)) for size in (rows, 10 * rows))
    peers = list(_theirs(bench.folder / "spark", small))
    fastest = max(peers, key=lambda row: row.rate)
    table = Table("A batch on a large table", rows=peers)
    table.rows += [replace(row, peer=fastest, least_ratio=4) for row in _ours(bench.folder / "small", small)]
    table.rows += [
        replace(row, peer=on_small, most_times=2)
        for row, on_small in zip(_ours(bench.folder / "large", large), table.rows[-2:], strict=True)
    ]
    table.note = (
        f"The median of {_TIMED} batches after {_WARM_UP} to warm up. On the smaller table, ratios are to "
        f"Spark's faster MERGE. On the larger, they are of the time to that on the smaller. {VERSIONS}."
    )
    yield table


def _ours(folder: Path, data: Data) -> Iterator[Row]:
    say(f"merge: {data.label}")
    for name, usages in ours.merge(data, folder):
        say(f"merge: {name} took {', '.join(f'{usage.seconds:.2f}' for usage in usages)} s")
        yield Row(data.label, name, data.changes, median(usages[_WARM_UP:]))
    shutil.rmtree(folder)


def _theirs(folder: Path, data: Data) -> Iterator[Row]:
    """Each batch is in memory, and already has one change for each key."""
    with PlainSpark(folder) as spark:
        base, *batches = data.write(folder, _WARM_UP + _TIMED)
        for number, batch in enumerate(batches):
            changes = f"SELECT *, op = {Op.DELETE:d} AS deleted FROM parquet.`{batch}`"
            spark.run(f"CACHE TABLE batch{number} AS {changes}")
        for kind in FORMATS:
            say(f"merge: {MERGES[kind]}")
            spark.run(spark.create(kind, TABLE, f"SELECT * FROM parquet.`{base}`"))
            usages = [
                spark.run(spark.merge(kind, TABLE, f"TABLE batch{n}", NAMES)) for n in range(len(batches))
            ]
            data.verify(MERGES[kind], kind, spark.path(kind, TABLE), len(batches))
            yield Row(data.label, MERGES[kind], data.changes, median(usages[_WARM_UP:]))
    shutil.rmtree(folder)
