"""A PostgreSQL with the table of `orders`, and workloads that the server generates by itself."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import contextmanager

from benchmarks.common.tally import Tally
from tailrace.sandbox.postgres import PostgresServer

# These speed up the writing of the log, and keep other work out of the measurements.
_SETTINGS = {
    "synchronous_commit": "off",
    "max_wal_size": "8GB",
    "shared_buffers": "512MB",
    "autovacuum": "off",
}
_COLUMNS = """id bigint PRIMARY KEY, customer int, total numeric(12,2), weight float8, placed timestamp(6),
    status varchar(16), email varchar(64), note varchar(1000)"""
_VALUES = """k, k * 7919 % 1000003, k * 104729 % 9999991 / 100.0, k * 613 % 400009 / 4.0 + 0.125,
    timestamp '2024-01-01' + k * interval '1.000003 s', (ARRAY['pending', 'shipped', 'delivered'])[k % 3 + 1],
    'customer' || k * 7919 % 1000003 || '@example.com', encode(sha224(k::text::bytea), 'hex')"""
_CHECKSUM = """coalesce(sum(crc32(concat_ws('|', id, customer, total, weight,
    (extract(epoch FROM placed) * 1000000)::bigint, status, email, note)::bytea)), 0)"""


class PostgresOrders:
    """Each workload returns what it changed, with a checksum that the server worked out."""

    def __init__(self, server: PostgresServer) -> None:
        self.server = server
        self.url = server.url()
        self.version = f"PostgreSQL {server.run('SHOW server_version')[0][0]}"
        self._last_key = 0
        server.run(
            f"CREATE TABLE orders ({_COLUMNS})",
            "ALTER TABLE orders REPLICA IDENTITY FULL",  # so that old rows can be checked too
            "CREATE TABLE pokes (id serial PRIMARY KEY)",
            "CREATE PUBLICATION peers FOR TABLE orders, pokes",
        )

    def poke(self) -> None:
        self.server.run("INSERT INTO pokes DEFAULT VALUES")

    def insert(self, transactions: int, rows: int) -> Tally:
        first, self._last_key = self._last_key + 1, self._last_key + transactions * rows
        keys = f"generate_series({first} + i * {rows}, {first} + (i + 1) * {rows} - 1) n, CAST(n AS bigint) k"
        self._repeat(transactions, f"INSERT INTO orders SELECT {_VALUES} FROM {keys}")
        return Tally(inserts=transactions * rows, checksum=self._checksum(f"id >= {first}"))

    def update(self, transactions: int, rows: int) -> Tally:
        changed = f"id <= {transactions * rows}"
        before = self._checksum(changed)
        keys = f"id > i * {rows} AND id <= (i + 1) * {rows}"
        self._repeat(transactions, f"UPDATE orders SET status = 'returned', total = total + 1 WHERE {keys}")
        return Tally(updates=transactions * rows, checksum=self._checksum(changed) - before)

    def _repeat(self, times: int, statement: str) -> None:
        loop = f"DO $$ BEGIN FOR i IN 0..{times - 1} LOOP {statement}; COMMIT; END LOOP; END $$"
        self.server.run(loop, "CHECKPOINT")

    def _checksum(self, condition: str) -> int:
        return int(self.server.run(f"SELECT {_CHECKSUM} FROM orders WHERE {condition}")[0][0])


@contextmanager
def postgres_orders() -> Iterator[PostgresOrders]:
    with PostgresServer("18", _SETTINGS) as server:
        yield PostgresOrders(server)
