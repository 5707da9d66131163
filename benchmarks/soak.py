"""An hour of streaming into both lakes: whether memory and batches grow, and what a scan costs afterwards."""

from __future__ import annotations

import os
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.common import Bench, lakes, say
from benchmarks.common.measure import Meter, Usage, median
from benchmarks.common.orders import DATABASE, TABLE, Orders, orders
from benchmarks.common.plain_spark import PlainSpark
from benchmarks.common.report import Row, Table
from benchmarks.common.running import NAME, Run
from benchmarks.common.visibility import Visibility
from benchmarks.latency import RATE

_PERIODS = 6
_SCAN = """SELECT sum(id), sum(customer), sum(total), sum(weight), sum(year(placed)),
    sum(bit_length(status) + bit_length(email) + bit_length(note)) FROM"""


def run(bench: Bench) -> Iterator[Table]:
    seconds = bench.scaled(3600, _PERIODS)
    with orders() as shop:
        say("soak: filling the table")
        shop.run(f"SET GLOBAL innodb_buffer_pool_size = {4 << 30}")  # the table grows by half
        loaded = shop.insert(bench.scaled(10_000), 1000)
        title = f"{seconds / 60:g} minutes at {RATE:,} changes a second, from {loaded.inserts:,} rows"
        yield _stream(bench.folder / "streamed", shop, seconds, title)
        say("soak: making a fresh copy")
        expected = lakes.Expected(shop.recount())
        with _pipeline(bench.folder / "fresh", shop) as fresh:
            fresh.await_images(shop.content.inserts)
    scans = Table(f"A full scan after {title}", "The median of 5, from the page cache.", "Rows")
    with PlainSpark(bench.folder / "spark") as spark:
        for kind in lakes.FORMATS:
            tables = [bench.folder / age / kind / DATABASE / TABLE for age in ("fresh", "streamed")]
            for table in tables:
                expected.verify(NAME, kind, table)
            for reader, scan in ("DuckDB", _duckdb), ("Spark", partial(_spark, spark)):
                new, old = (_timed(partial(scan, kind, table)) for table in tables)
                peer = Row("a fresh copy", f"{reader}, {kind.title()}", shop.content.inserts, new)
                scans.rows += [
                    peer,
                    replace(peer, workload="the streamed table", usage=old, peer=peer, most_times=2),
                ]
    yield scans


def _pipeline(folder: Path, shop: Orders) -> Run:
    sinks = {kind: f"{kind}:{folder / kind}" for kind in lakes.FORMATS}
    return Run(folder, {"source": {"url": shop.url, "tables": [TABLE]}, "sinks": sinks})


def _stream(folder: Path, shop: Orders, seconds: int, title: str) -> Table:
    delta, iceberg = (Visibility(kind, folder / kind / DATABASE / TABLE) for kind in lakes.FORMATS)
    periods = []
    with _pipeline(folder, shop) as pipeline, delta, iceberg, ThreadPoolExecutor(1) as writer:
        pipeline.await_images(shop.content.inserts)
        writing = writer.submit(shop.mix_steadily, seconds, RATE)
        for number in range(_PERIODS):
            periods.append(_period(pipeline, seconds / _PERIODS))
            say(f"soak: period {number + 1}: {periods[-1]}")
        sent, keys = writing.result().T
        pipeline.until(lambda: delta.has(keys[-1]) and iceberg.has(keys[-1]))
    note = (
        f"{shop.version}; one `tailrace run` writes both lakes. Seconds is the median batch, or the delay "
        "from a commit. CPU and memory are the whole run's in that period."
    )
    table, minutes = Table(title, note), seconds / 60 / _PERIODS
    for kind, versions in zip(lakes.FORMATS, (delta, iceberg), strict=True):
        name = f"{NAME}, {kind.title()}"
        rows = [
            Row(
                f"minutes {n * minutes:g} to {(n + 1) * minutes:g}",
                name,
                0,
                replace(usage, seconds=batches[kind]),
            )
            for n, (usage, batches) in enumerate(periods)
        ]
        # The first period starts with no dead rows, empty caches and a JVM that has yet to fill its heap.
        rows[-1] = replace(rows[-1], peer=rows[1], most_times=1.5, most_memory=int(1.1 * rows[1].usage.peak))
        delay = float(np.percentile(versions.times(keys) - sent, 99))
        whole = Usage(delay, sum(row.usage.cpu for row in rows), max(row.usage.peak for row in rows))
        table.rows += [*rows, Row("commit to lake, p99", name, 0, whole)]
    return table


def _period(pipeline: Run, seconds: float) -> tuple[Usage, dict[str, float]]:
    """With each sink's median time from fixing a plan until it is done. The journal keeps only the last."""
    batches: dict[str, dict[Path, float]] = {kind: {} for kind in lakes.FORMATS}
    started = time.time()

    def over() -> bool:
        time.sleep(1)
        for kind, times in batches.items():
            for done in (
                set(Path(pipeline.journal.store.root).glob(f"sinks/{kind}/plans/*.done")) - times.keys()
            ):
                with suppress(FileNotFoundError):
                    if (fixed := done.with_suffix(".json").stat().st_mtime) > started:
                        times[done] = done.stat().st_mtime - fixed
        return time.time() > started + seconds

    with Meter(pipeline.pid) as meter:
        pipeline.until(over)
    return meter.usage, {kind: float(np.median(list(times.values()))) for kind, times in batches.items()}


def _timed(scan: Callable[[], Usage]) -> Usage:
    return median([scan() for _ in range(7)][2:])


def _duckdb(kind: str, table: Path) -> Usage:
    with lakes.connect() as duck, Meter(os.getpid(), descendants=False) as meter:
        duck.execute(f"{_SCAN} {kind}_scan(?)", [str(table)]).fetchall()
    return meter.usage


def _spark(spark: PlainSpark, kind: str, table: Path) -> Usage:
    spark.run(f"CREATE OR REPLACE TEMPORARY VIEW scanned USING {kind} OPTIONS (path '{table}')")
    return spark.run(f"{_SCAN} scanned")
