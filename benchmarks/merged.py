"""Hundreds of MySQL tenants of 50 tables each, merged into 50 lake tables."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Bench, Failed, lakes, say
from benchmarks.common.measure import Meter
from benchmarks.common.report import MB, Row, Table
from benchmarks.common.running import NAME, MergingRun
from benchmarks.common.tenants import TABLES, TenantServer, database, statements

_ROWS = 100  # in each table


def run(bench: Bench) -> Iterator[Table]:
    rows = []
    for tenants in (bench.scaled(30), bench.scaled(300)):
        with TenantServer(tenants, _ROWS) as server:
            version = server.run("SELECT VERSION()")[0][0]
            rows += _trial(server, tenants, bench.folder / f"{len(rows)}-{tenants}")
    note = (
        f"MySQL {version}, {len(TABLES)} tables of {_ROWS} rows a tenant, into Delta. Each step is timed "
        "from its first statement until the lake has it. CPU and memory include Spark's."
    )
    yield Table("Many tenants, merged", note, "Tables", rows)


def _trial(server: TenantServer, tenants: int, folder: Path) -> Iterator[Row]:
    tables = [f"{database(tenant)}.{name}" for tenant in range(tenants) for name in TABLES]
    updates = [f"UPDATE {table} SET owner = NULL WHERE id = 1" for table in tables]
    # What to run, how many tables that concerns, and how many row images each of them gives.
    steps = {
        "first start, with the snapshot": ([], len(tables), _ROWS),
        "an update in every table": (updates, len(tables), 2),
        "a new tenant": (list(statements(tenants, _ROWS)), len(TABLES), _ROWS),
    }
    images = 0
    with MergingRun(folder, f"{server.url()}?ssl-mode=disabled", 1) as pipeline:
        for step, (sql, count, each) in steps.items():
            images += count * each
            with Meter(pipeline.pid) as meter:
                server.run("SELECT 1", *sql)
                pipeline.await_images(images)
            label, usage = f"{tenants} tenants: {step}", meter.usage
            say(f"merged: {label}: {usage.seconds:.2f} s, {usage.cpu:.1f} of CPU, {usage.peak / MB:.0f} MB")
            yield Row(label, NAME, count, usage)
    _verify(server, tenants + 1, pipeline.lake)


def _verify(server: TenantServer, tenants: int, folder: Path) -> None:
    sums = "count(*), sum(id), sum(owner)"
    with lakes.connect() as lake:
        for name in TABLES:
            query = f"SELECT 'tenant_' || tenant, {sums} FROM delta_scan(?) GROUP BY ALL"
            found = lake.execute(query, [str(folder / name)]).fetchall()
            each = (f"SELECT '{database(t)}', {sums} FROM {database(t)}.{name}" for t in range(tenants))
            if sorted(found) != sorted(map(tuple, server.run(" UNION ALL ".join(each)))):
                raise Failed(f"{NAME} left a table {name} that differs from its tenants'")
