"""Hundreds of PostgreSQL databases on four tasks, and what adding a large one costs the others."""

from __future__ import annotations

import itertools
import threading
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import replace
from pathlib import Path

import numpy as np

from benchmarks.common import Bench, Failed, lakes, say
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.report import MB, Row, Table
from benchmarks.common.running import NAME, MergingRun
from tailrace.journal.track import Track
from tailrace.sandbox.postgres import PostgresServer

_TASKS = 4
_ROWS = 100  # in each database at the start
_COMMITS_A_SECOND = 50
_QUIET_SECONDS = 20
_LAG_SECONDS = 2.0
_TABLE = "CREATE TABLE orders (id bigint PRIMARY KEY, customer text, total numeric(12,2), placed timestamptz)"
_FILL = "INSERT INTO orders SELECT n, md5(n::text), n % 99991 / 7.0, now() FROM generate_series(1, {}) n"


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    for count, large in (
        (bench.scaled(20), bench.scaled(100_000)),
        (bench.scaled(200), bench.scaled(1_000_000)),
    ):
        room = {
            "max_connections": 3 * count + 100,
            "max_replication_slots": count + 10,
            "max_wal_senders": count + 10,
        }
        with PostgresServer("18", room | {"synchronous_commit": "off", "fsync": "off"}) as server:
            version = server.run("SHOW server_version")[0][0]
            rows += _Trial(server, count, large, bench.folder / f"{len(rows)}-{count}").rows()
    note = (
        f"PostgreSQL {version}, {_TASKS} capture tasks, merged into one Delta table. Under load, the "
        f"databases take turns at {_COMMITS_A_SECOND} commits a second in all. A lag runs from a commit "
        "until its segment is durable. CPU and memory include Spark's."
    )
    yield Table("Many databases", note, "Rows", rows)


class _Trial:
    def __init__(self, server: PostgresServer, count: int, large: int, folder: Path) -> None:
        self._server, self._large = server, large
        self._names = [f"tenant_{number}" for number in range(count)]
        self._keys = itertools.count(_ROWS + 1)
        self._run = MergingRun(folder, f"{server.url('')}tenant_*", _TASKS)
        say(f"databases: making {count}")
        server.stage("model").run(_TABLE, _FILL.format(_ROWS))
        server.stage("waiting").run(_TABLE, _FILL.format(large), "ANALYZE")
        server.run(*(f"CREATE DATABASE {name} TEMPLATE model" for name in self._names), "CHECKPOINT")

    def rows(self) -> Iterator[Row]:
        loaded = _ROWS * len(self._names)
        with self._run as run:
            with Meter(run.pid) as meter:
                run.await_images(loaded)
            yield self._row("first start, until all are in the lake", loaded, meter.usage)
            with Meter(run.pid) as meter:
                time.sleep(_QUIET_SECONDS)
            yield self._row("idle", 0, meter.usage)
            with self._load():
                began = time.time()
                with Meter(run.pid) as steady:
                    time.sleep(_QUIET_SECONDS)
                added = time.time()
                with Meter(run.pid) as adding:
                    self._server.run("ALTER DATABASE waiting RENAME TO tenant_large")
                    run.await_table("main/tenant_large")
                ended = time.time()
            run.await_images(loaded + self._large + next(self._keys) - _ROWS - 1)
        commits, lags = self._lags()

        def p99(start: float, end: float) -> float:
            return float(np.percentile(lags[(commits >= start) & (commits < end)], 99))

        yield self._row("p99 lag under load", 0, replace(steady.usage, seconds=p99(began, added)))
        yield self._row(
            f"adding one of {self._large:,} rows, until it is in the lake", self._large, adding.usage
        )
        lag = self._row("the others' p99 lag meanwhile", 0, replace(adding.usage, seconds=p99(added, ended)))
        yield replace(lag, most_seconds=_LAG_SECONDS)
        self._verify()

    @contextmanager
    def _load(self) -> Iterator[None]:
        over = threading.Event()
        with ExitStack() as stack:
            connections = [stack.enter_context(self._server.connect(name)) for name in self._names]

            def write() -> None:
                start = time.monotonic()
                for turn, connection in enumerate(itertools.cycle(connections)):
                    if over.wait(max(0.0, start + turn / _COMMITS_A_SECOND - time.monotonic())):
                        return
                    connection.execute("INSERT INTO orders VALUES (%s, 'new', 1, now())", [next(self._keys)])

            writer = threading.Thread(target=write)
            writer.start()
            try:
                yield
            finally:
                over.set()
                writer.join()

    def _lags(self) -> tuple[np.ndarray, np.ndarray]:
        """A segment's draft loses its name once the segment is durable, which sets the file's change time."""
        found = []
        for track in (Track(self._run.journal, f"main/{name}") for name in self._names):
            for footer in track.footers(0, track.head()):
                durable = Path(self._run.journal.store.root, track.segment(footer.sequence)).stat().st_ctime
                for blob in (group.transactions for group in footer.groups if group.transactions):
                    times = [commit.timestamp() for commit in track.read(blob)["commit_time"].to_pylist()]
                    found += [(commit, durable - commit) for commit in times]
        return np.array(found)[:, 0], np.array(found)[:, 1]

    def _verify(self) -> None:
        sums = "count(*), sum(id), sum(total)"
        with lakes.connect() as lake:
            query = f"SELECT 'tenant_' || tenant, {sums} FROM delta_scan(?) GROUP BY ALL"
            found = {
                name: tuple(rest)
                for name, *rest in lake.execute(query, [str(self._run.lake / "orders")]).fetchall()
            }
        names = [*self._names, "tenant_large"]
        if found != {
            name: self._server.run(f"SELECT {sums} FROM orders", database=name)[0] for name in names
        }:
            raise Failed(f"{NAME} left a lake that differs from the databases")

    def _row(self, label: str, count: int, usage: Usage) -> Row:
        label = f"{len(self._names)} databases: {label}"
        say(f"databases: {label}: {usage.seconds:.2f} s, {usage.cpu:.1f} of CPU, {usage.peak / MB:.0f} MB")
        return Row(label, NAME, count, usage)
