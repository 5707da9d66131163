"""Changing one destination table inside the commit's transaction.

There is no TRUNCATE, DROP TABLE or rewrite here. Each would show a reader with an older snapshot an empty
table beside other tables' old rows, and would take the user's views, indexes and grants with it.
"""

from __future__ import annotations

from collections.abc import Sequence

from tailrace.model.errors import Unavailable
from tailrace.model.schema import Schema
from tailrace.model.sink import NeedsReload, TableBatch
from tailrace.sinks.postgres import ledger
from tailrace.sinks.postgres.connection import Connection, run
from tailrace.sinks.postgres.ledger import Entry
from tailrace.sinks.postgres.names import column_name, digest, key_name, quote, table_name
from tailrace.sinks.postgres.staging import Part
from tailrace.sinks.postgres.types import sql_types, widens

_COLUMNS = """
SELECT attname::text, format_type(atttypid, atttypmod) FROM pg_attribute
WHERE attrelid = %s::oid AND attnum > 0 AND NOT attisdropped
"""


def actual_types(connection: Connection, entry: Entry) -> dict[int, str]:
    """By column id, for the recorded columns that the table still has."""
    found = dict(run(connection, _COLUMNS, [entry.relation]).fetchall())
    return {c.id: found[name] for c in entry.schema.columns if (name := column_name(c.name)) in found}


def require_delta(connection: Connection, batch: TableBatch, entry: Entry | None) -> None:
    """Raise `NeedsReload` unless the table can take the batch."""
    if batch.replace or (not entry and not batch.start):
        return
    if not entry:
        raise NeedsReload(f"{batch.table} is missing from the destination", table=batch.table)
    if entry.end != batch.start:
        raise NeedsReload(f"{batch.table} is at change {entry.end}, not {batch.start}", table=batch.table)
    if entry.schema.key != batch.schema.key:
        raise NeedsReload(f"The key of {batch.table} changed", table=batch.table)
    actual, wanted = actual_types(connection, entry), sql_types(batch.schema)
    for column in entry.schema.columns:
        if column.id in wanted and not _keeps(actual.get(column.id, ""), wanted[column.id]):
            raise NeedsReload(f"The type of {batch.table}.{column.name} changed", table=batch.table)


def _keeps(old: str, new: str) -> bool:
    return old == new or widens(old, new)


class Table:
    def __init__(self, connection: Connection, batch: TableBatch) -> None:
        self._connection = connection
        self._batch = batch
        self._name = quote(*table_name(batch.table))
        self._index = quote(key_name(batch.table))
        self._types = sql_types(batch.schema)
        self._names = {c.id: quote(column_name(c.name)) for c in batch.schema.columns}
        self._key = ", ".join(self._names[i] for i in batch.schema.key)

    def apply(self, entry: Entry | None, parts: Sequence[Part]) -> None:
        if not entry:
            self._create()
        else:
            if self._batch.replace:
                self._run(f"DELETE FROM {self._name}")
            if entry.schema != self._batch.schema or self._batch.replace:
                self._alter(entry)
            if self._batch.purge:
                self._purge()
        null_keys = any(part.null_keys for part in parts)
        loads = next((i for i, part in enumerate(parts) if not part.distinct), len(parts))
        if entry:
            self._ensure_key(null_keys)
        for part in parts[:loads]:
            self._merge(part)
        if not entry:  # an index is built faster than it is filled
            self._ensure_key(null_keys)
        for part in parts[loads:]:
            self._merge(part)

    def _purge(self) -> None:
        columns = [list(values) for values in zip(*self._batch.purge, strict=True)]
        names = ", ".join(list(self._names.values())[: len(columns)])
        arrays = ", ".join("%s::text[]" for _ in columns)
        delete = f"DELETE FROM {self._name} WHERE ({names})".replace("%", "%%")
        run(self._connection, f"{delete} IN (SELECT * FROM unnest({arrays}))", columns)

    def _create(self) -> None:
        ledger.ensure_schema(self._connection, table_name(self._batch.table)[0])
        columns = ", ".join(f"{name} {self._types[i]}" for i, name in self._names.items())
        self._run(f"CREATE TABLE {self._name} ({columns})")

    def _alter(self, entry: Entry) -> None:
        """After a `replace` has emptied the table, ids mean nothing: a column of the same name will do."""
        old, new = entry.schema, self._batch.schema
        actual = actual_types(self._connection, entry)
        names = {c.id: quote(column_name(c.name)) for c in old.columns}
        heirs = {i: i for i in names if i in self._names}
        if self._batch.replace:
            ids = {name: i for i, name in self._names.items() if i not in heirs}
            heirs |= {i: ids[name] for i, name in names.items() if name in ids and i not in heirs}
        heirs = {i: heir for i, heir in heirs.items() if _keeps(actual.get(i, ""), self._types[heir])}
        actions = []
        if tuple(heirs.get(i) for i in old.key) != new.key:
            actions.append(f"DROP CONSTRAINT IF EXISTS {self._index}")
            actions += [f"ALTER {names[i]} DROP NOT NULL" for i in old.key if i in actual]
        actions += [f"DROP COLUMN {names[i]}" for i in actual if i not in heirs]
        # By way of a spare name, for two columns may swap theirs.
        spare = {i: quote(f"{i}~{digest('rename')}") for i in heirs if names[i] != self._names[heirs[i]]}
        actions += [f"RENAME {names[i]} TO {name}" for i, name in spare.items()]
        actions += [f"RENAME {name} TO {self._names[heirs[i]]}" for i, name in spare.items()]
        actions += [
            f"ALTER {self._names[heir]} TYPE {self._types[heir]}"
            for i, heir in heirs.items()
            if actual[i] != self._types[heir]
        ]
        actions += [
            f"ADD {name} {self._types[i]}" for i, name in self._names.items() if i not in heirs.values()
        ]
        for action in actions:
            self._run(f"ALTER TABLE {self._name} {action}")

    def _ensure_key(self, null_keys: bool) -> None:
        """A primary key, until a key has a NULL in it, as one of MySQL's zero dates does. Then UNIQUE."""
        if not self._key:
            return
        found = run(
            self._connection,
            "SELECT contype = 'p' FROM pg_constraint WHERE conrelid = %s::regclass AND conname = %s",
            [self._name, key_name(self._batch.table)],
        ).fetchone()
        if found and not (found[0] and null_keys):
            return
        if found:
            loosened = "".join(f", ALTER {self._names[i]} DROP NOT NULL" for i in self._batch.schema.key)
            self._run(f"ALTER TABLE {self._name} DROP CONSTRAINT {self._index}{loosened}")
        kind = "UNIQUE" if null_keys else "PRIMARY KEY"
        self._run(f"ALTER TABLE {self._name} ADD CONSTRAINT {self._index} {kind} ({self._key})")

    def _merge(self, part: Part) -> None:
        schema = self._batch.schema
        columns, staged = ", ".join(self._names.values()), ", ".join(f"s.c{i}" for i in self._names)
        insert = f"INSERT INTO {self._name} ({columns}) SELECT {staged} FROM {part.table} s"
        # A crash of the server empties unlogged tables, and a commit's sweep drops a slower rival's.
        there = run(self._connection, "SELECT to_regclass(%s) IS NOT NULL", [part.table]).fetchall()[0][0]
        if not there or not self._run(f"SELECT FROM {part.table} LIMIT 1"):
            raise Unavailable(f"The staged rows of {self._batch.table} are gone")
        if part.distinct:
            self._run(insert)
        elif schema.key:
            self._merge_by_key(part, schema, insert)
        else:
            if part.removals:
                self._remove_copies(part)
            self._run(f"{insert}, generate_series(1, s.copies)")

    def _merge_by_key(self, part: Part, schema: Schema, insert: str) -> None:
        delete = f"DELETE FROM {self._name} t USING {part.table} s WHERE"
        ours, theirs = [f"t.{self._names[i]}" for i in schema.key], [f"s.c{i}" for i in schema.key]
        if part.removals:
            self._run(f"{delete} s.copies < 0 AND ({', '.join(ours)}) = ({', '.join(theirs)})")
        if part.null_keys:  # which neither = nor ON CONFLICT matches
            nulls = [" OR ".join(f"{name} IS NULL" for name in side) for side in (ours, theirs)]
            same = f"ROW({', '.join(ours)})::text = ROW({', '.join(theirs)})::text"
            self._run(f"{delete} ({nulls[0]}) AND ({nulls[1]}) AND {same}")
        if part.rows > part.removals:
            updates = ", ".join(f"{name} = excluded.{name}" for name in self._names.values())
            self._run(f"{insert} WHERE s.copies > 0 ON CONFLICT ({self._key}) DO UPDATE SET {updates}")

    def _remove_copies(self, part: Part) -> None:
        """Rows are compared as text, which every type has, and in which NULL equals NULL."""
        ours, theirs = [], []
        for i in (column.id for column in self._batch.schema.identity):
            name = self._names[i]
            zero = " + '0'" if self._types[i] in ("real", "double precision") else ""  # -0 is 0
            ours.append(f"t.{name}{zero}")
            theirs.append(f"s.c{i}{zero}")
        self._run(
            f"DELETE FROM {self._name} WHERE ctid = ANY(ARRAY(SELECT place FROM ("
            f"SELECT t.ctid place, s.copies + row_number() OVER (PARTITION BY s.ctid) spare"
            f" FROM {self._name} t JOIN {part.table} s"
            f" ON s.copies < 0 AND ROW({', '.join(ours)})::text = ROW({', '.join(theirs)})::text"
            f") matches WHERE spare <= 0))"
        )

    def _run(self, sql: str) -> int:
        return run(self._connection, sql).rowcount
