"""A small batch of changes on a large lake table, beside Spark's own MERGE."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from dataclasses import replace

from benchmarks.common import Bench, lakes, say
from benchmarks.common.measure import Usage
from benchmarks.common.report import Row, Table
from benchmarks.merge import ours, peer
from benchmarks.merge.data import Data

_WARM_UP, _TIMED = 2, 3


def run(bench: Bench) -> Iterator[Table]:
    changes = bench.scaled(25_000, 10)
    data = Data(bench.folder / "data", bench.scaled(10_000_000, 1000), changes, _WARM_UP + _TIMED)
    label = f"{changes:,} changes on {data.rows:,} rows"
    rows: dict[object, list[Row]] = {ours: [], peer: []}
    for kind in lakes.FORMATS:
        for contender in ours, peer:
            name, folder = contender.NAMES[kind], bench.folder / "contender"
            say(f"merge: {name}")
            folder.mkdir()
            table, usages = contender.merge(kind, data, folder)
            data.verify(name, kind, table)
            say(f"merge: batches took {', '.join(f'{usage.seconds:.2f}' for usage in usages)} s")
            rows[contender].append(Row(label, name, changes, _median(usages[_WARM_UP:])))
            shutil.rmtree(folder)
    fastest = max(rows[peer], key=lambda row: row.rate)
    note = (
        f"The median of {_TIMED} batches after {_WARM_UP} to warm up. Ratios are to Spark's faster MERGE. "
        f"Spark has {peer.VERSIONS}."
    )
    held = [replace(row, peer=fastest, least_ratio=4) for row in rows[ours]]
    yield Table("A batch on a large table", note, rows=held + rows[peer])


def _median(usages: list[Usage]) -> Usage:
    """The median batch, with the highest peak of all."""
    middle = sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]
    return replace(middle, peak=max(usage.peak for usage in usages))
