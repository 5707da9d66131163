"""A MySQL with one table of eight columns, and workloads that the server generates by itself."""

from __future__ import annotations

import time
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import replace

import numpy as np

from benchmarks.common import Failed
from benchmarks.common.tally import Tally
from tailrace.sandbox.mysql import MySqlServer

DATABASE, TABLE = "shop", "orders"

# These speed up the writing of the log. Its content is as on a default server.
_SETTINGS = {
    "sync_binlog": 0,
    "innodb_flush_log_at_trx_commit": 0,
    "innodb_doublewrite": "OFF",
    "innodb_buffer_pool_size": "2G",
    "loose_innodb_redo_log_capacity": "1G",
    "performance_schema": "OFF",
}
NAMES = ("id", "customer", "total", "weight", "placed", "status", "email", "note")
_COLUMNS = """id BIGINT PRIMARY KEY, customer INT, total DECIMAL(12,2), weight DOUBLE, placed DATETIME(6),
    status VARCHAR(16), email VARCHAR(64), note VARCHAR(1000)"""
_CHECKSUM = """SUM(CRC32(CONCAT_WS('|', id, customer, total, weight,
    TIMESTAMPDIFF(MICROSECOND, '1970-01-01', placed), status, email, note)))"""
_NUMBERS = 10_000
_PRIME = 2_654_435_761  # multiplying by it permutes the keys


def _values(key: str, note_repeats: int = 1) -> str:
    """About 128 bytes in the log, with the note once."""
    return f"""{key} AS id, {key} * 7919 % 1000003 AS customer,
        CAST({key} * 104729 % 9999991 / 100 AS DECIMAL(12,2)) AS total,
        {key} * 613 % 400009 / 4e0 + 0.125e0 AS weight,
        TIMESTAMP'2024-01-01 00:00:00' + INTERVAL {key} * 1000003 MICROSECOND AS placed,
        ELT({key} % 3 + 1, 'pending', 'shipped', 'delivered') AS status,
        CONCAT('customer', {key} * 7919 % 1000003, '@example.com') AS email,
        REPEAT(SHA2({key}, 224), {note_repeats}) AS note"""


class Orders:
    """Each workload returns what it changed, with a checksum that the server worked out."""

    def __init__(self, server: MySqlServer, engine: str) -> None:
        self.server = server
        self.url = f"{server.url(DATABASE)}?ssl-mode=disabled"
        self.content = Tally()
        self._last_key = self._steady = 0
        server.run(f"CREATE DATABASE {DATABASE}")
        self.run(
            f"CREATE TABLE {TABLE} ({_COLUMNS}) ENGINE={engine}",
            "CREATE TABLE pokes (id SERIAL)",
            "CREATE TABLE numbers (n BIGINT PRIMARY KEY)",
            f"SET cte_max_recursion_depth = {_NUMBERS}",
            f"""INSERT INTO numbers WITH RECURSIVE counted (n) AS
                (SELECT 0 UNION ALL SELECT n + 1 FROM counted WHERE n + 1 < {_NUMBERS}) TABLE counted""",
        )
        self.version = f"MySQL {self.run('SELECT VERSION()')[0][0]}"

    def poke(self) -> None:
        self.run("INSERT INTO pokes VALUES ()")

    def log_files(self) -> dict[str, int]:
        return {row[0]: row[1] for row in self.run("SHOW BINARY LOGS")}

    def insert(self, transactions: int, rows: int) -> Tally:
        """`rows` new rows in each transaction."""
        one = f"INSERT INTO {TABLE} SELECT {_values(f'({self._last_key + 1} + i)')}"
        self._repeat(transactions, one if rows == 1 else self._insert(rows))
        return self._done(Tally(inserts=transactions * rows))

    def insert_steadily(self, transactions: int, rows: int, rate: float) -> tuple[int, list[float]]:
        """At `rate` transactions a second. Gives the first key, and when each was sent."""
        first = self._last_key + 1
        keys = (f"({first + i * rows} + n)" for i in range(transactions))
        inserts = (f"INSERT INTO {TABLE} SELECT {_values(key)} FROM numbers WHERE n < {rows}" for key in keys)
        sent = self._steadily(inserts, rate)
        self._done(Tally(inserts=transactions * rows))
        return first, sent

    def mix(self, transactions: int, changes: int) -> Tally:
        """Half updates and a tenth deletes, of distinct scattered keys, and the rest inserts. Only once."""
        each = Tally(changes * 4 // 10, changes // 2, changes // 10)
        touched = each.updates + each.deletes
        if transactions * touched > self.content.inserts or self.content.inserts != self._last_key:
            raise Failed("The table has too few rows for the mixed workload", "Use a larger --scale.")
        join = f"numbers STRAIGHT_JOIN {TABLE} ON id = (i * {touched} + n) * {_PRIME} % {self._last_key} + 1"
        self._repeat(
            transactions,
            f"""START TRANSACTION;
            {self._insert(each.inserts)};
            UPDATE {join} SET status = 'returned', total = total + 1 WHERE n < {each.updates};
            DELETE {TABLE} FROM {join} WHERE n >= {each.updates} AND n < {touched};
            COMMIT""",
        )
        return self._done(Tally(*(transactions * n for n in (each.inserts, each.updates, each.deletes))))

    def mix_steadily(self, seconds: int, rate: int) -> np.ndarray:
        """The same mix in transactions of 100, at `rate` changes a second. It may be called again.

        Gives, for each transaction, when it was sent and the highest key that it inserts.
        """
        done, transactions = self._steady, seconds * rate // 100
        fifths = (self._last_key - 40 * done) // 5
        if (done + transactions) * 10 > fifths:
            raise Failed("The table has too few rows for so long a run", "Use a larger --scale.")
        # Deletes take every fifth of the first keys, once. Updates take the others, the new ones too.
        updated = f"5 * (((i + {done}) * 50 + n) * {_PRIME} % ({fifths} + i * 8)) + 1 + (i + n) % 4"
        deleted = f"5 * (((i + {done}) * 10 + n) * {_PRIME} % {fifths}) + 5"
        join = f"numbers STRAIGHT_JOIN {TABLE} ON id ="
        self._define(
            "i BIGINT",
            f"""START TRANSACTION;
            {self._insert(40)};
            UPDATE {join} {updated} SET status = 'returned', total = total + 1 WHERE n < 50;
            DELETE {TABLE} FROM {join} {deleted} WHERE n < 10;
            COMMIT""",
        )
        sent = self._steadily((f"CALL workload({i})" for i in range(transactions)), rate / 100)
        highest = self._last_key + 40 * np.arange(1, transactions + 1)
        self._last_key += 40 * transactions
        self._steady += transactions
        if (reached := 100 * (transactions - 1) / (sent[-1] - sent[0])) < 0.99 * rate:
            raise Failed(f"MySQL took only {reached:,.0f} changes a second")
        return np.column_stack([sent, highest])

    def recount(self) -> Tally:
        self.content = self.tally(TABLE)
        return self.content

    def tally(self, table: str) -> Tally:
        ((count, checksum),) = self.run(f"SELECT COUNT(*), {_CHECKSUM} FROM {table}")
        return Tally(inserts=count, checksum=int(checksum))

    def one_transaction(self, thousands: int) -> Tally:
        """Rows of about 1 kB from one statement. The checksum does not need the table to keep them."""
        rows = f"""SELECT {_values("(a.n * 1000 + b.n)", note_repeats=17)}
            FROM numbers a, numbers b WHERE a.n < {thousands} AND b.n < 1000"""
        self.run(f"INSERT INTO {TABLE} {rows}")
        ((count, checksum),) = self.run(f"SELECT COUNT(*), {_CHECKSUM} FROM ({rows}) made")
        return Tally(inserts=count, checksum=int(checksum))

    def _insert(self, rows: int) -> str:
        key = f"({self._last_key + 1} + i * {rows} + n)"
        return f"INSERT INTO {TABLE} SELECT {_values(key)} FROM numbers WHERE n < {rows}"

    def _repeat(self, times: int, statements: str) -> None:
        loop = f"DECLARE i BIGINT DEFAULT 0; WHILE i < {times} DO {statements}; SET i = i + 1; END WHILE"
        self._define("", loop)
        self.run("CALL workload()")

    def _define(self, parameters: str, body: str) -> None:
        create = f"CREATE PROCEDURE workload({parameters}) BEGIN {body}; END"
        self.run("SET sql_log_bin = 0", "DROP PROCEDURE IF EXISTS workload", create)

    def _steadily(self, statements: Iterable[str], rate: float) -> list[float]:
        sent = []
        with self.server.connect(DATABASE) as connection, connection.cursor() as cursor:
            start = time.time()
            for i, statement in enumerate(statements):
                time.sleep(max(0.0, start + i / rate - time.time()))
                sent.append(time.time())
                cursor.execute(statement)
        return sent

    def _done(self, made: Tally) -> Tally:
        before, count = self.content, self.recount().inserts
        self._last_key += made.inserts
        if count != before.inserts + made.inserts - made.deletes:
            raise Failed(f"The workload {made} took the table from {before.inserts} rows to {count}")
        return replace(made, checksum=self.content.checksum - before.checksum)

    def run(self, *statements: str) -> list[tuple]:
        return self.server.run(f"USE {DATABASE}", *statements)


@contextmanager
def orders(engine: str = "InnoDB") -> Iterator[Orders]:
    with MySqlServer("8.4", _SETTINGS) as server:
        yield Orders(server, engine)
