"""`_tailrace.tables`: who writes each table, and what it holds. It commits with the rows: the fence."""

from __future__ import annotations

import json
from dataclasses import dataclass

from tailrace.model.errors import TailraceError
from tailrace.model.schema import Schema, TableId
from tailrace.model.spec import SinkSpec
from tailrace.sinks.postgres.connection import Connection, begin, run
from tailrace.sinks.postgres.names import OWN_SCHEMA, digest, quote, table_name

_LEDGER = f"{OWN_SCHEMA}.tables"
# A regclass, unlike an oid, still names the table after a dump and a restore.
_CREATE = f"""
CREATE TABLE IF NOT EXISTS {_LEDGER} (
  name text PRIMARY KEY, relation regclass NOT NULL, journal text NOT NULL, sink text NOT NULL,
  plan bigint NOT NULL, next_change bigint NOT NULL, definition text NOT NULL,
  committed_at timestamptz NOT NULL)
"""
# From the catalog's rows and not its caches, so that it holds in an older snapshot too.
_RELATION = """
SELECT c.oid FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace WHERE nspname = %s AND relname = %s
"""


@dataclass(frozen=True, slots=True)
class Entry:
    relation: int
    plan: int
    end: int
    schema: Schema


def lock(connection: Connection, *name: str) -> None:
    """Until the transaction ends."""
    run(connection, f"SELECT pg_advisory_xact_lock({int(digest(OWN_SCHEMA, *name), 16)})")


def exists(connection: Connection) -> bool:
    return run(connection, _RELATION, [OWN_SCHEMA, "tables"]).fetchone() is not None


def ensure(connection: Connection) -> None:
    if not exists(connection):
        begin(connection)
        ensure_schema(connection, OWN_SCHEMA)
        lock(connection)
        run(connection, f"{_CREATE}; COMMIT")


def ensure_schema(connection: Connection, name: str) -> None:
    """CREATE SCHEMA IF NOT EXISTS alone needs a privilege even if it exists, and fails in a race."""
    if not run(connection, "SELECT 1 FROM pg_namespace WHERE nspname = %s", [name]).fetchone():
        lock(connection)
        run(connection, f"CREATE SCHEMA IF NOT EXISTS {quote(name)}")


def read(connection: Connection, spec: SinkSpec, table: TableId) -> Entry | None:
    """None if there is no such table. One that this sink did not make is refused."""
    name = quote(*table_name(table))
    if not (relation := run(connection, _RELATION, table_name(table)).fetchone()):
        return None
    select = f"SELECT journal, sink, plan, next_change, definition FROM {_LEDGER}"
    where = "WHERE name = %s AND relation::oid = %s::oid"
    row = run(connection, f"{select} {where}", [name, relation[0]]).fetchone() if exists(connection) else None
    if not row or row[:2] != (spec.owner, spec.name):
        whose = f"is written by sink {row[1]} of journal {row[0]}" if row else "was not made by Tailrace"
        raise TailraceError(f"The table {name} {whose}", "Drop or rename it, or use another database.")
    return Entry(relation[0], row[2], row[3], Schema.from_json(json.loads(row[4])))


def write(
    connection: Connection, spec: SinkSpec, table: TableId, plan: int, end: int, schema: Schema
) -> None:
    name = quote(*table_name(table))
    columns = ("relation", "journal", "sink", "plan", "next_change", "definition", "committed_at")
    run(
        connection,
        f"INSERT INTO {_LEDGER} VALUES (%s, %s::regclass, %s, %s, %s, %s, %s, now())"
        f" ON CONFLICT (name) DO UPDATE SET {', '.join(f'{c} = excluded.{c}' for c in columns)}",
        [name, name, spec.owner, spec.name, plan, end, json.dumps(schema.to_json())],
    )
