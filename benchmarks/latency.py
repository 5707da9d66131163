"""From a commit on MySQL until it is visible in a lake, under steady load."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from benchmarks.common import Bench, say
from benchmarks.common.lakes import FORMATS, Expected
from benchmarks.common.measure import Meter
from benchmarks.common.orders import DATABASE, TABLE, Orders, orders
from benchmarks.common.report import Row, Table
from benchmarks.common.running import LakeRun
from benchmarks.common.visibility import Visibility

RATE = 5000
_SECONDS = 60


def run(bench: Bench) -> Iterator[Table]:
    rows: list[Row] = []
    with orders() as shop:
        say("latency: filling the table")
        loaded = shop.insert(bench.scaled(10_000), 1000)
        for kind in FORMATS:
            say(f"latency: {kind}")
            pipeline = LakeRun(bench.folder / kind, kind, url=shop.url, tables=[TABLE])
            rows += _follow(pipeline, kind, shop, f"{RATE:,} changes a second on {loaded.inserts:,} rows")
    note = f"{shop.version}. Seconds is the delay. CPU and memory are those of the {_SECONDS} seconds."
    yield Table("From a commit to a lake", note, rows=rows)


def _follow(pipeline: LakeRun, kind: str, shop: Orders, label: str) -> Iterator[Row]:
    table = pipeline.lake / DATABASE / TABLE
    with pipeline, Visibility(kind, table) as versions:
        pipeline.await_images(shop.content.inserts)
        with Meter(pipeline.pid) as meter:
            sent, keys = shop.mix_steadily(_SECONDS, RATE).T
            pipeline.until(lambda: versions.has(keys[-1]))
    Expected(shop.recount()).verify(pipeline.name, kind, table)
    for rank, most in (50, None), (99, 3.0):
        usage = replace(meter.usage, seconds=float(np.percentile(versions.times(keys) - sent, rank)))
        yield Row(f"{label}, p{rank}", pipeline.name, 0, usage, most_seconds=most)
