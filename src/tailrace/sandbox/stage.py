"""An empty database to play in, of any kind. The demo and the tests that all sources share use one.

`tailrace.sandbox.<scheme>.stage()` is a context manager that starts a server and gives a `Stage` in it.
"""

from __future__ import annotations

from collections.abc import Callable
from contextlib import closing
from dataclasses import dataclass
from typing import Any

from tailrace.model.schema import TableId


@dataclass(frozen=True)
class Stage:
    url: str
    database: str
    connect: Callable[[], Any]  # a DB-API connection, with autocommit on and `%s` parameters
    schema: str = ""
    # Whatever else a new table needs before it takes rows. Its first column is always `id BIGINT`.
    prepare: Callable[[str], None] = lambda table: None
    atomic: bool = True  # False if a transaction may reach the log in several parts, as across shards

    def table(self, name: str) -> TableId:
        return TableId(self.database, name, self.schema)

    def create(self, table: str, columns: str) -> None:
        self.run(f"CREATE TABLE {table} ({columns})")
        self.prepare(table)

    def run(self, *statements: str) -> list[tuple[Any, ...]]:
        """Run statements in one new session, and give the rows of the last."""
        with closing(self.connect()) as connection, closing(connection.cursor()) as cursor:
            for statement in statements:
                cursor.execute(statement)
            return [tuple(row) for row in cursor.fetchall()] if cursor.description else []
