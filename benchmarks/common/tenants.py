"""A MySQL with a database for each tenant, all with the same 50 tables."""

from __future__ import annotations

import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from benchmarks.common import say
from tailrace.sandbox import conda
from tailrace.sandbox.mysql import MySqlServer

TABLES = [f"t{number:02d}" for number in range(50)]

# These speed up DDL. The catalog and the log's content are as on a default server.
SETTINGS = {
    "sync_binlog": 0,
    "innodb_flush_log_at_trx_commit": 0,
    "innodb_flush_method": "nosync",
    "innodb_doublewrite": "OFF",
    "innodb_file_per_table": "OFF",
    "innodb_stats_persistent": "OFF",
    "innodb_buffer_pool_size": "2G",
    "performance_schema": "OFF",
}
_LAYOUT = 1  # names the cached data: raise it when the tables change
_SESSIONS = 2
_KINDS = (  # each with a value for row `n`
    ("INT", "n * 7919 % 1000003"),
    ("DECIMAL(12,2)", "n * 104729 % 9999991 / 100"),
    ("DATETIME(6)", "TIMESTAMP'2024-01-01 00:00:00' + INTERVAL n * 1000003 MICROSECOND"),
    ("VARCHAR(64)", "CONCAT('customer', n, '@example.com')"),
    ("BIGINT", "n * 613"),
    ("VARCHAR(255)", "SHA2(n, 224)"),
    ("SMALLINT", "n % 1000"),
)


def database(tenant: int) -> str:
    return f"tenant_{tenant:04d}"


def statements(tenant: int, rows: int = 0) -> Iterator[str]:
    """No two tables are alike. Each has 7 to 9 columns; ten refer to the first, and five of those cascade."""
    yield f"CREATE DATABASE {database(tenant)}"
    yield f"USE {database(tenant)}"
    for number, table in enumerate(TABLES):
        kinds = [_KINDS[(number + index) % len(_KINDS)] for index in range(5 + number % 3)]
        parts = ["id BIGINT PRIMARY KEY", "owner BIGINT"]
        parts += [f"{table}_{index} {kind}" for index, (kind, _) in enumerate(kinds)]
        if number % 5 == 1:
            rule = "CASCADE" if number % 10 == 1 else "RESTRICT"
            parts.append(f"FOREIGN KEY (owner) REFERENCES {TABLES[0]} (id) ON DELETE {rule}")
        yield f"CREATE TABLE {table} ({', '.join(parts)})"
        if rows:
            yield f"""INSERT /*+ SET_VAR(cte_max_recursion_depth = {rows}) */ INTO {table}
                WITH RECURSIVE counted (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM counted WHERE n < {rows})
                SELECT n, n, {", ".join(value for _, value in kinds)} FROM counted"""


def make_tenants(server: MySqlServer, tenants: Iterable[int], rows: int = 0) -> None:
    """With `rows` in each table, and no trace in the log. A crash meanwhile ruins the server."""
    server.run("ALTER INSTANCE DISABLE INNODB REDO_LOG")
    with ThreadPoolExecutor(_SESSIONS) as pool:
        list(pool.map(lambda tenant: server.run("SET sql_log_bin = 0", *statements(tenant, rows)), tenants))
    server.run("ALTER INSTANCE ENABLE INNODB REDO_LOG")


class TenantServer(MySqlServer):
    """Starts on a copy of tenants 0 to `count` - 1, which are made once and kept in the sandbox's cache."""

    def __init__(self, count: int, rows: int = 0) -> None:
        super().__init__("8.4", SETTINGS)
        self._count, self._rows = count, rows

    def _template(self) -> Path:
        name = f"{self._template_name()}-tenants{_LAYOUT}-{self._count}x{self._rows}"
        return conda.cached(name, self._fill)

    def _fill(self, template: Path) -> None:
        say(f"making {self._count * len(TABLES):,} tables in {template} (only this once)")
        with MySqlServer(self.version, SETTINGS | {"skip_log_bin": None}) as server:
            make_tenants(server, range(self._count), self._rows)
            server.stop()
            (server.data / "auto.cnf").unlink()  # so that each server makes up its own UUID
            shutil.copytree(server.data, template, dirs_exist_ok=True)
