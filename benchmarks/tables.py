"""`tailrace capture` of very many MySQL tables, and of a tenth as many to show how the costs grow."""

from __future__ import annotations

import itertools
import sys
import time
from collections import Counter
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Bench, Failed, say
from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.report import MB, Row, Table
from benchmarks.common.tenants import TABLES, TenantServer, database, statements
from tailrace.journal import Journal
from tailrace.journal.records import Piece
from tailrace.journal.track import Track
from tailrace.model.changes import as_rows
from tailrace.model.schema import TableId

_NAME = "`tailrace capture`"
_MEMORY, _RESTART_SECONDS = 500 * MB, 10.0
_PATIENCE = 900.0
_LAGS = 20  # the least number of changes that are timed while a tenant comes or goes


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    for tenants in (bench.scaled(200), bench.scaled(2000)):
        with TenantServer(tenants) as server:
            version = server.run("SELECT VERSION()")[0][0]
            rows += _Trial(server, tenants, bench.folder / f"{len(rows)}-{tenants}").rows()
    note = (
        f"MySQL {version}, {len(TABLES)} tables a database. A start is timed from the command's until a new "
        "change is in the journal. A lag is the longest from another tenant's commit to the journal."
    )
    yield Table("Many tables", note, "Tables", rows)


class _Trial:
    def __init__(self, server: TenantServer, tenants: int, folder: Path) -> None:
        self._server, self._tenants, self._folder = server, tenants, folder
        self._tables = [TableId(database(tenant), name) for tenant in range(tenants) for name in TABLES]
        self._journal = Journal.open(folder / "journal", create=True)
        self._seen = 0
        self._keys = itertools.count(1)
        self._written = Counter[tuple[TableId, int]]()
        self._pieces: list[Piece] = []
        self._arrived = 0

    def rows(self) -> Iterator[Row]:
        with self._capture() as child:
            with Meter(child.pid) as meter:
                while not self._has_started():
                    self._pause(child)
                self._insert(self._tables[:1])
                self._await(child)
            yield self._row("first start", meter.usage)
        yield from self._restart("restart", busy=True)
        yield from self._restart("restart after all that", busy=False)
        self._verify()

    def _restart(self, label: str, busy: bool) -> Iterator[Row]:
        self._insert(self._tables[-1:])
        with self._capture() as child:
            with Meter(child.pid) as meter:
                self._await(child)
            yield replace(self._row(label, meter.usage), most_seconds=_RESTART_SECONDS)
            if busy:
                name, changes = database(self._tenants), f"INSERT INTO {TABLES[0]} (id) VALUES (0)"
                yield self._lag(child, "lag while a tenant is added", *statements(self._tenants))
                self._server.run(f"USE {name}", changes)
                self._written[TableId(name, TABLES[0]), 0] += 1
                self._await(child)
                yield self._lag(child, "lag while it is dropped", f"DROP DATABASE {name}")
                with Meter(child.pid) as meter:
                    self._insert(self._tables)
                    self._await(child)
                yield self._row("a row into every table", meter.usage)

    def _lag(self, child: Child, label: str, *ddl: str) -> Row:
        """The last changes that are timed follow all of the DDL in the log."""
        lags: list[float] = []
        with Meter(child.pid) as meter, ThreadPoolExecutor(1) as pool:
            running, done = pool.submit(self._server.run, *ddl), False
            while not done or len(lags) < _LAGS:
                done = running.done()
                self._insert(self._tables[:1])
                committed = time.perf_counter()
                self._await(child)
                lags.append(time.perf_counter() - committed)
            running.result()
        return replace(self._row(label, replace(meter.usage, seconds=max(lags))), count=0)

    def _row(self, label: str, usage: Usage) -> Row:
        label = f"{len(self._tables):,} tables: {label}"
        say(f"tables: {label}: {usage.seconds:.2f} s, {usage.cpu:.1f} of CPU, {usage.peak / MB:.0f} MB")
        return Row(label, _NAME, len(self._tables), usage, most_memory=_MEMORY)

    @contextmanager
    def _capture(self) -> Iterator[Child]:
        """It ends by being killed, so that a restart owes nothing to an orderly stop."""
        command = [sys.executable, "-m", "tailrace", "capture", f"{self._server.url()}?ssl-mode=disabled"]
        command += ["--snapshot", "never", "--journal", str(self._journal.store.root)]
        with Child(_NAME, command, self._folder / "capture.log") as child:
            yield child

    def _insert(self, tables: list[TableId]) -> None:
        rows = [(table, next(self._keys)) for table in tables]
        self._server.run(*(f"INSERT INTO {table} (id) VALUES ({key})" for table, key in rows))
        self._written.update(rows)

    def _has_started(self) -> bool:
        """The first segment only takes the track over. Parsing the second would take a core from capture."""
        tracks = Track.all(self._journal)
        if started := bool(tracks) and tracks[0].head() >= 2:
            self._track, self._seen = tracks[0], 2
        return started

    def _await(self, child: Child) -> None:
        expected, deadline = self._written.total(), time.monotonic() + _PATIENCE
        while self._arrived < expected:
            self._pause(child)
            if time.monotonic() > deadline:
                raise child.failure(f"had not delivered everything after {_PATIENCE:g} seconds")
            for footer in self._track.footers(self._seen, self._track.head(self._seen)):
                pieces = [piece for piece in footer.delivered() if piece.rows]
                self._pieces += pieces
                self._arrived += sum(piece.rows for piece in pieces)
                self._seen = footer.sequence

    def _pause(self, child: Child) -> None:
        child.heard("", 0.01)  # fails if it has stopped

    def _verify(self) -> None:
        """Every row once, and every table live, with the columns of its name."""
        found = Counter[tuple[TableId, int]]()
        for piece in self._pieces:
            rows = as_rows(self._track.images(piece), self._journal.schema(piece.schema))
            found.update((piece.table, key) for key in rows["id"].to_pylist())
        if found != self._written:
            raise Failed(
                f"{_NAME} journalled other rows than the {self._written.total():,} that were written"
            )
        states = [state for state in self._track.state().tables.values() if state.status != "gone"]
        if {state.table for state in states} != set(self._tables):
            raise Failed(f"{_NAME} follows {len(states):,} tables, not the server's {len(self._tables):,}")
        for state in states:
            last = self._journal.schema(state.schema).columns[-1].name
            if state.status != "live" or not last.startswith(state.table.name):
                raise Failed(f"{_NAME} left {state.table} {state.status}, with a column {last}")
