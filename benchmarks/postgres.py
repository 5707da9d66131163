"""PostgreSQL's log into the journal, beside Debezium and `pg_recvlogical`. All three read the same log."""

from __future__ import annotations

import mmap
import re
import struct
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Bench, Failed, say
from benchmarks.common.child import Child
from benchmarks.common.debezium import Debezium
from benchmarks.common.measure import Usage
from benchmarks.common.ours import Capture
from benchmarks.common.postgres_orders import PostgresOrders, postgres_orders
from benchmarks.common.report import MB, Row, Table
from benchmarks.common.tally import Tally
from tailrace.sandbox.postgres import PostgresServer
from tailrace.sandbox.process import HOST


class _Receiver:
    name = "pg_recvlogical, to a file"

    def __init__(self, folder: Path, server: PostgresServer) -> None:
        self._folder, self._server = folder, server
        server.run("SELECT pg_create_logical_replication_slot('raw', 'pgoutput')")

    def read(self, expected: Tally) -> Usage:
        file = self._folder / "raw.bin"
        ((end, oid),) = self._server.run("SELECT pg_current_wal_flush_lsn()::text, 'orders'::regclass::oid")
        options = ["-o", "proto_version=1", "-o", "publication_names=peers", "--no-loop", "-f", str(file)]
        command = self._server.command(
            "pg_recvlogical", "-d", "postgres", "-S", "raw", "--start", "-E", end, *options
        )
        # It ends by itself, so only its parent can learn its CPU time in full.
        with Child(self.name, [sys.executable, "-c", _TIMER, *command], self._folder / "raw.log") as child:
            seconds, cpu, peak = map(float, child.expect("done"))
        with file.open("rb") as opened, mmap.mmap(opened.fileno(), 0, prot=mmap.PROT_READ) as raw:
            change = re.compile(b"\n[IU]" + re.escape(struct.pack("!I", oid)) + b"[NO]\0\x08t")
            found = len(change.findall(raw))
        file.unlink()
        if found != expected.changes:
            raise Failed(f"{self.name} wrote {found:,} changes, not {expected.changes:,}")
        return Usage(seconds, cpu, int(peak))


_TIMER = """
import resource, subprocess, sys, time
started = time.perf_counter()
subprocess.run(sys.argv[1:], check=True)
seconds, used = time.perf_counter() - started, resource.getrusage(resource.RUSAGE_CHILDREN)
print("done", seconds, used.ru_utime + used.ru_stime, used.ru_maxrss * 1024)
"""


def run(bench: Bench) -> Iterator[Table]:
    with postgres_orders() as shop:
        server, version = shop.server, shop.version
        rates = Table(
            "Capture from PostgreSQL",
            f"{version}. Ratios are to pg_recvlogical, which decodes nothing. Debezium's JSON is discarded;"
            " Tailrace's journal is synced. One server process decodes the log for each, and sets the limit.",
        )
        costs = Table(
            "CPU for capture from PostgreSQL",
            "The same runs, with each reader's own CPU time as its seconds. Ratios are to Debezium.",
        )
        with _debezium(bench.folder, shop) as peer, Capture(bench.folder, server.url(), "orders") as ours:
            receiver = _Receiver(bench.folder, server)
            say("postgres: warming up")
            made = shop.insert(bench.scaled(100), 1000)
            for reader in ours, peer, receiver:
                reader.read(made)
            workloads = {
                "inserts, 1,000 a transaction": lambda: shop.insert(bench.scaled(2000), 1000),
                "inserts, one a transaction": lambda: shop.insert(bench.scaled(200_000), 1),
                "updates, 100 a transaction": lambda: shop.update(bench.scaled(3000), 100),
            }
            for name, generate in workloads.items():
                say(f"postgres: {name}")
                # A slot goes over old log again until it is confirmed past a checkpoint. Debezium's clock
                # starts at its first change, so it pays nothing for that, and nor should the others.
                crumbs = Tally()
                for _ in range(2):
                    crumbs += (crumb := shop.insert(1, 1))
                    ours.read(crumb)
                    receiver.read(crumb)
                peer.read(crumbs)
                made = generate()
                label, count = f"{made.changes:,} {name}", made.changes
                mine, theirs, raw = (Row(label, r.name, count, r.read(made)) for r in (ours, peer, receiver))
                rates.rows += [
                    replace(mine, peer=raw, least_ratio=1, most_memory=300 * MB),
                    raw,
                    replace(theirs, peer=raw),
                ]
                mine, theirs, raw = (
                    replace(r, usage=replace(r.usage, seconds=max(r.usage.cpu, 0.01)))
                    for r in (mine, theirs, raw)
                )
                costs.rows += [replace(mine, peer=theirs, least_ratio=10), replace(raw, peer=theirs), theirs]
    yield rates
    yield costs


def _debezium(folder: Path, shop: PostgresOrders) -> Debezium:
    properties = {
        "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
        "database.hostname": HOST,
        "database.port": shop.server.port,
        "database.user": "postgres",
        "database.password": "",
        "database.dbname": "postgres",
        "database.sslmode": "disable",
        "plugin.name": "pgoutput",
        "publication.name": "peers",
        "publication.autocreate.mode": "disabled",
        "snapshot.mode": "no_data",
    }
    return Debezium(folder, "postgres", properties, "orders", shop.poke)
