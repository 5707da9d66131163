"""MySQL's log into the journal, beside Debezium and a bare read of the socket."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Bench, Failed, say
from benchmarks.common.child import Child
from benchmarks.common.debezium import Debezium
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import DATABASE, TABLE, Orders, orders
from benchmarks.common.ours import Capture
from benchmarks.common.report import MB, Row, Table
from tailrace.sandbox.process import HOST

_BARE = "Bare socket read"


def run(bench: Bench) -> Iterator[Table]:
    with (
        orders() as shop,
        debezium(bench.folder, shop) as peer,
        Capture(bench.folder, shop.url, TABLE) as ours,
    ):
        say("capture: warming up")
        made = shop.insert(bench.scaled(100), 1000)
        ours.read(made)
        peer.read(made)
        table = Table(
            "Capture from MySQL",
            f"{shop.version}. Ratios are to Debezium, whose JSON is discarded; Tailrace's journal is synced.",
        )
        workloads = {
            "inserts, 1,000 a transaction": lambda: shop.insert(bench.scaled(2000), 1000),
            "inserts, one a transaction": lambda: shop.insert(bench.scaled(300_000), 1),
            "mixed, 100 a transaction": lambda: shop.mix(bench.scaled(10_000), 100),
        }
        for name, generate in workloads.items():
            say(f"capture: {name}")
            before = shop.log_files()
            made = generate()
            label, count = f"{made.changes:,} {name}", made.changes
            theirs = Row(label, peer.name, count, peer.read(made))
            table.rows += [
                Row(label, ours.name, count, ours.read(made), theirs, least_ratio=20, most_memory=300 * MB),
                theirs,
                Row(label, _BARE, count, _bare_read(bench.folder, shop, before), theirs),
            ]
    yield table


def debezium(folder: Path, shop: Orders) -> Debezium:
    properties = {
        "connector.class": "io.debezium.connector.mysql.MySqlConnector",
        "database.hostname": HOST,
        "database.port": shop.server.port,
        "database.user": "root",
        "database.password": "",
        "database.ssl.mode": "disabled",
        "database.server.id": 77,
        "table.include.list": f"{DATABASE}.{TABLE},{DATABASE}.pokes",
        "snapshot.mode": "no_data",
    }
    return Debezium(folder, "mysql", properties, TABLE, shop.poke)


def _bare_read(folder: Path, shop: Orders, before: dict[str, int]) -> Usage:
    file = max(before)
    command = [sys.executable, "-m", "benchmarks.common.bare", str(shop.server.port), file, str(before[file])]
    with Child(_BARE, command, folder / "bare.log") as child:
        child.expect("ready")
        with Meter(child.pid) as meter:
            child.tell("go")
            seconds, received = map(float, child.expect("done"))
    if received < (logged := sum(shop.log_files().values()) - sum(before.values())):
        raise Failed(f"{_BARE} got {received:,.0f} bytes of {logged:,}")
    return replace(meter.usage, seconds=seconds)
