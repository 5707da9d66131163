"""Reading one committed version of a table back, for `verify`, while commits go on.

Readers run later and elsewhere, so the version is kept by an exported snapshot. A sink has no `close`: the
session that exported it lasts for a while, or until the process ends, and serves all tables that it can.
"""

from __future__ import annotations

import threading
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from itertools import pairwise

import psycopg
import pyarrow as pa

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.sink import Copy
from tailrace.model.spec import SinkSpec
from tailrace.sinks.postgres import ledger
from tailrace.sinks.postgres.connection import Connection, begin, connect, run, session, translated
from tailrace.sinks.postgres.ledger import Entry
from tailrace.sinks.postgres.names import column_name, quote, table_name
from tailrace.sinks.postgres.table import actual_types
from tailrace.sinks.postgres.types import sql_types

_KEPT = 3600  # seconds
_MOST_KEPT = 8  # sessions, in one process
_PAGES_PER_READER = 8192
_FETCH_BYTES = 8 << 20
_READ_ONLY = "REPEATABLE READ READ ONLY"

_kept: list[Version] = []
_kept_lock = threading.Lock()


@dataclass(frozen=True, slots=True)
class Version:
    """Every table, as of one moment."""

    spec: SinkSpec
    connection: Connection
    snapshot: str

    @classmethod
    def now(cls, spec: SinkSpec) -> Version:
        connection = connect(spec)
        with translated(spec):
            begin(connection, _READ_ONLY, idle=_KEPT)
            version = cls(spec, connection, run(connection, "SELECT pg_export_snapshot()").fetchall()[0][0])
        with _kept_lock:
            _kept.append(version)
            if len(_kept) > _MOST_KEPT:
                _kept.pop(0).connection.close()
        return version

    def entry(self, table: TableId) -> Entry | None:
        run(self.connection, "SAVEPOINT unlocked")
        try:
            return ledger.read(self.connection, self.spec, table)
        finally:
            run(self.connection, "ROLLBACK TO unlocked; RELEASE unlocked")


def copy(spec: SinkSpec, table: TableId, recent: Version | None) -> tuple[Copy | None, Version | None]:
    """The table, and the version that it is from: `recent`, if the table has not changed since."""
    with session(spec) as connection:
        begin(connection, _READ_ONLY)
        if not (entry := ledger.read(connection, spec, table)):
            return None, recent
        version = None
        with suppress(psycopg.Error, TailraceError):
            version = recent if recent and recent.entry(table) == entry else None
        if not version:
            version = Version.now(spec)
            if not (entry := version.entry(table)):
                return None, version
        if actual_types(version.connection, entry) != sql_types(entry.schema):
            raise TailraceError(
                f"The columns of {quote(*table_name(table))} were changed by hand",
                "Drop the table, and it is written again.",
            )
        size = "SELECT pg_relation_size(%s::oid) / current_setting('block_size')::int"
        pages = run(connection, size, [entry.relation]).fetchall()[0][0] or 0
    edges = [0, *range(_PAGES_PER_READER, pages, _PAGES_PER_READER), 2**32 - 1]
    readers = [partial(_read, spec, table, entry, version.snapshot, *each) for each in pairwise(edges)]
    return Copy(entry.schema, entry.end, readers), version


def _read(
    spec: SinkSpec, table: TableId, entry: Entry, snapshot: str, first: int, last: int
) -> Iterator[pa.Table]:
    columns = entry.schema.columns
    with session(spec) as connection:
        try:
            begin(connection, _READ_ONLY, idle=_KEPT, first=f"SET TRANSACTION SNAPSHOT '{snapshot}'")
        except psycopg.DatabaseError:  # no longer kept: the present will do if the table has not changed
            run(connection, "ROLLBACK")
            begin(connection, _READ_ONLY, idle=_KEPT)
        if ledger.read(connection, spec, table) != entry:
            raise Unavailable(f"{table} has changed in the destination since its verification began")
        cursor = connection.cursor("rows", binary=True)
        try:
            cursor.execute(
                f"SELECT {', '.join(map(_selected, columns))} FROM {quote(*table_name(table))}"
                f" WHERE ctid >= '({first},0)' AND ctid < '({last},0)'".encode()
            )
            count = 64
            while rows := cursor.fetchmany(count):
                arrays = [_array(cells, c) for cells, c in zip(zip(*rows, strict=True), columns, strict=True)]
                found = pa.Table.from_arrays(arrays, [c.name for c in columns])
                count = max(1, min(50_000, len(found) * _FETCH_BYTES // max(1, found.nbytes)))
                yield found
        except psycopg.errors.UndefinedColumn:
            raise Unavailable(
                f"{table} was altered in the destination since its verification began"
            ) from None
        finally:
            cursor.close()


def _selected(column: Column) -> str:
    name = quote(column_name(column.name))
    # A type's own output, which a cast to text is not for `character` and `inet`.
    if column.type == "string":
        return f"CASE WHEN {name} IS NOT NULL THEN concat({name}) END"
    return f"nullif(concat({name}), '')::text[]" if column.type == "list<string>" else name


def _array(cells: tuple[object, ...], column: Column) -> pa.Array:
    try:
        return pa.array(cells, column.arrow)
    except pa.ArrowException:
        raise TailraceError(
            f"The destination's column {column.name} holds a value that Tailrace cannot have written",
            "Drop the table, and it is written again.",
        ) from None
