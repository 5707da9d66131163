"""A two-shard keyspace into the journal, beside Debezium and two clients that discard the stream.

Run as a program, this module is such a client.
"""

from __future__ import annotations

import json
import sys
import time
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from pathlib import Path

import grpc

from benchmarks.common import Bench, say
from benchmarks.common.child import Child
from benchmarks.common.debezium import Debezium
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import _CHECKSUM, _COLUMNS, DATABASE, TABLE, _values
from benchmarks.common.ours import Capture
from benchmarks.common.report import Row, Table
from benchmarks.common.tally import Tally
from tailrace.sandbox.process import HOST
from tailrace.sandbox.vitess import Tablet, VitessCluster
from tailrace.sandbox.vitess_build import VERSION
from tailrace.sources.vitess.call import Call
from tailrace.sources.vitess.settings import Settings
from tailrace.sources.vitess.wire import SERVICE, pb

_DEBEZIUM = "3.5.0.Final"
_SHARDS = ["-80", "80-"]
_DISCARDERS = {"grpcio": "Discarding client, grpcio", "socket": "Discarding client, bulk reads"}


class _Shop:
    """Rows are made by each shard's MySQL. The vindex puts even keys on the first and odd on the second."""

    def __init__(self, cluster: VitessCluster) -> None:
        self._cluster = cluster
        self._tablets = sorted(cluster.tablets, key=lambda tablet: tablet.shard)
        self._made = 0  # on each shard
        self._checksum = 0
        cluster.run(
            DATABASE,
            f"CREATE TABLE {TABLE} ({_COLUMNS})",
            "CREATE TABLE pokes (id SERIAL)",
            f"ALTER VSCHEMA ON {TABLE} ADD VINDEX reverse_bits(id) USING reverse_bits",
        )

    def poke(self) -> None:
        for tablet in self._tablets:
            tablet.run("INSERT INTO pokes VALUES ()")

    def position(self) -> dict[str, str]:
        return {tablet.shard: tablet.run("SELECT @@gtid_executed")[0][0] for tablet in self._tablets}

    def insert(self, transactions: int, rows: int) -> Tally:
        each = max(1, transactions // 2)

        def fill(parity: int, tablet: Tablet) -> int:
            key = f"(({self._made} + i * {rows} + n) * 2 + {parity})"
            numbers = f"JSON_TABLE('{list(range(rows))}', '$[*]' COLUMNS (n INT PATH '$')) numbers"
            insert = f"INSERT INTO {TABLE} SELECT {_values(key)} FROM {numbers}"
            loop = f"DECLARE i BIGINT DEFAULT 0; WHILE i < {each} DO {insert}; SET i = i + 1; END WHILE"
            ((checksum,),) = tablet.run(
                "SET sql_log_bin = 0",
                "DROP PROCEDURE IF EXISTS workload",
                f"CREATE PROCEDURE workload() BEGIN {loop}; END",
                "SET sql_log_bin = 1",
                "CALL workload()",
                f"SELECT {_CHECKSUM} FROM {TABLE}",
            )
            return int(checksum)

        with ThreadPoolExecutor() as threads:
            before, self._checksum = self._checksum, sum(threads.map(fill, (0, 1), self._tablets))
        self._made += each * rows
        return Tally(inserts=2 * each * rows, checksum=self._checksum - before)


def run(bench: Bench) -> Iterator[Table]:
    versions = f"Vitess {VERSION.removeprefix('0.').replace('.', '.0.')}, two shards, on the same machine."
    rates = Table("Capture from Vitess", f"{versions} Ratios are to the faster of the discarding clients.")
    costs = Table(
        "Capture from Vitess, by the client's CPU time",
        "The same run. Seconds are CPU seconds, and ratios are to Debezium, whose JSON is discarded.",
    )
    with VitessCluster({DATABASE: _SHARDS}, {"innodb_flush_log_at_trx_commit": 0}) as cluster:
        shop = _Shop(cluster)
        with (
            _debezium(bench.folder, cluster, shop) as peer,
            Capture(bench.folder, cluster.url(DATABASE), TABLE) as ours,
        ):
            say("vitess: warming up")
            made = shop.insert(bench.scaled(500), 100)
            ours.read(made)
            peer.read(made)
            for name, transactions, rows in (("1,000", 600, 1000), ("one", 100_000, 1)):
                say(f"vitess: {name} a transaction")
                start = shop.position()
                made = shop.insert(bench.scaled(transactions), rows)
                label, count = f"{made.changes:,} inserts, {name} a transaction", made.changes
                bare = [
                    Row(label, title, count, _discard(bench.folder, cluster, way, start, shop.position()))
                    for way, title in _DISCARDERS.items()
                ]
                best = max(bare, key=lambda row: row.rate)
                mine = Row(label, ours.name, count, ours.read(made), best, least_ratio=0.8)
                # From its own offset, it would repeat the last transaction of the read before.
                peer.start_afresh(
                    {"vitess.shard": ",".join(_SHARDS), "vitess.vgtid": json.dumps(_vgtid(start))}
                )
                theirs = Row(label, peer.name, count, peer.read(made), best)
                rates.rows += [mine, theirs, *bare]
                costs.rows += [_by_cpu(mine, _by_cpu(theirs), 10), _by_cpu(theirs)]
    yield rates
    yield costs


def _vgtid(position: dict[str, str]) -> list[dict[str, str]]:
    return [{"keyspace": DATABASE, "shard": s, "gtid": f"MySQL56/{gtids}"} for s, gtids in position.items()]


def _by_cpu(row: Row, peer: Row | None = None, least_ratio: float | None = None) -> Row:
    usage = replace(row.usage, seconds=max(row.usage.cpu, 0.01))  # the kernel counts in hundredths
    return replace(row, usage=usage, peer=peer, least_ratio=least_ratio)


def _debezium(folder: Path, cluster: VitessCluster, shop: _Shop) -> Debezium:
    properties = {
        "connector.class": "io.debezium.connector.vitess.VitessConnector",
        "database.hostname": HOST,
        "database.port": cluster.gate.port,
        "vitess.keyspace": DATABASE,
        "vitess.tablet.type": "MASTER",
        "table.include.list": f"{DATABASE}.{TABLE},{DATABASE}.pokes",
        "snapshot.mode": "never",
    }
    return Debezium(folder, "vitess", properties, TABLE, shop.poke, _DEBEZIUM)


def _discard(
    folder: Path, cluster: VitessCluster, way: str, start: dict[str, str], end: dict[str, str]
) -> Usage:
    command = [sys.executable, "-m", __name__, way, str(cluster.gate.port), json.dumps([start, end])]
    with Child(_DISCARDERS[way], command, folder / "discard.log") as child:
        child.expect("ready")
        with Meter(child.pid) as meter:
            child.tell("go")
            (seconds,) = child.expect("done", 600)
    return replace(meter.usage, seconds=float(seconds))


def _responses(way: str, port: int, request: bytes) -> Iterator[bytes]:
    if way == "grpcio":
        yield from grpc.insecure_channel(f"{HOST}:{port}").unary_stream(SERVICE + "VStream")(request)
    with closing(Call(Settings(HOST, port, (DATABASE,)), SERVICE + "VStream", request)) as call:
        while True:
            yield (data := call.receive(1))
            if len(data) < 1 << 18:
                time.sleep(0.01)  # leaves the cores to Vitess


def _main(way: str, port: int, start: dict[str, str], end: dict[str, str]) -> None:
    request = pb.VStreamRequest(tablet_type=1, vgtid={"shard_gtids": _vgtid(start)}).SerializeToString()
    awaited, tail = [gtids.encode() for gtids in end.values()], b""
    print("ready", flush=True)
    sys.stdin.readline()
    started = time.perf_counter()
    for data in _responses(way, port, request):
        seam, tail = tail + data[:100], (tail + data[-100:])[-100:]
        # Rows come before the VGTID that closes them, so with these all have arrived.
        if not (awaited := [gtids for gtids in awaited if gtids not in data and gtids not in seam]):
            break
    print("done", time.perf_counter() - started, flush=True)
    sys.stdin.readline()  # stay to be measured


if __name__ == "__main__":
    _main(sys.argv[1], int(sys.argv[2]), *json.loads(sys.argv[3]))
