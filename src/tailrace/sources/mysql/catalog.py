"""What the server says of its tables now. That may be later than the place being read in the log."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby
from operator import attrgetter
from sys import intern
from typing import Any, NamedTuple

from tailrace.model.errors import ConfigError
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import Selection
from tailrace.sources.mysql.session import DENIED, MISSING, Interrupted, Refused, Session
from tailrace.sources.mysql.shadows import is_shadow
from tailrace.sources.mysql.types import UnknownLabel, UnknownType, make_column, parse_type, quote

SYSTEM = ("mysql", "sys", "information_schema", "performance_schema", "mysql_innodb_cluster_metadata")
_STORED = "TABLE_TYPE IN ('BASE TABLE', 'SYSTEM VERSIONED')"
_BATCH = 100  # tables to a query
_SHARED = 4096  # distinct definitions and schemas that equal tables share
_ROW_END = ("period", "end")
# MariaDB prints a default as SQL, and marks an expression in no other way.
_CONSTANT = re.compile(r"-?[0-9.]+(e[-+]?[0-9]+)?|[bx]?'([^'\\]|''|\\.)*'", re.DOTALL)

_Row = tuple[Any, ...]


class _Entry(NamedTuple):
    position: int
    name: str
    type: str
    charset: str | None
    nullable: str
    key: str
    default: str | None
    extra: str
    expression: str | None


def is_versioned(schema: Schema) -> bool:
    """MariaDB keeps such a table's past rows in it, and logs them like any others."""
    return any(_ROW_END in column.details for column in schema.columns)


def qualified(table: TableId) -> str:
    return f"{quote(table.database)}.{quote(table.name)}"


def folded(table: TableId) -> TableId:
    return TableId(table.database.lower(), table.name.lower())


def batches(tables: Iterable[TableId]) -> Iterator[list[TableId]]:
    """Runs of one database, each small enough for a query."""
    for _, run in groupby(tables, attrgetter("database")):
        found = list(run)
        yield from (found[start : start + _BATCH] for start in range(0, len(found), _BATCH))


@dataclass(frozen=True, slots=True)
class Definition:
    columns: tuple[Column, ...]
    keys: tuple[tuple[str, ...], ...]  # unique and NOT NULL, the best first
    primary: bool
    defaulted: frozenset[str] = frozenset()  # columns with a default that is not NULL
    computed: frozenset[str] = frozenset()  # those whose value, or default, is not a constant

    def key(self, earlier: tuple[str, ...]) -> tuple[str, ...]:
        if not self.primary and earlier in self.keys:  # one more unique index is no reason to change keys
            return earlier
        return self.keys[0] if self.keys else ()

    def schema(self, previous: Schema | None) -> Schema:
        return _schema(self, previous)


@lru_cache(_SHARED)
def _schema(definition: Definition, previous: Schema | None) -> Schema:
    earlier = tuple(c.name for c in previous.key_columns) if previous else ()
    return Schema.of(definition.columns, definition.key(earlier), previous)


class Catalog:
    def __init__(self, session: Session, selection: Selection) -> None:
        self._session = session
        self._selection = selection

    @cached_property
    def folds_case(self) -> int:
        """0: names are exact. 1: they are stored in lower case. 2: they are only compared so."""
        return int(self._session.value("SELECT @@lower_case_table_names"))

    @cached_property
    def database(self) -> str:
        """The URL's, as the server spells it."""
        if not (name := self._session.address.database):
            return ""
        rows = self._session.query(
            "SELECT SCHEMA_NAME FROM information_schema.SCHEMATA WHERE SCHEMA_NAME = %s", name
        )
        if not rows:
            raise ConfigError(
                f"MySQL at {self._session.address} has no database {name} that this user can see",
                f"Correct the URL, or GRANT SELECT ON {quote(name)}.* to the user.",
            )
        return text_of(rows[0][0])

    def selects(self, table: TableId) -> bool:
        return self._matches(table) and not is_shadow(table, self._selection)

    def passes_over(self, table: TableId) -> bool:
        """Whether it is left out only for its name, which is like an online schema change's."""
        return is_shadow(table, self._selection) and self._matches(table)

    def _matches(self, table: TableId) -> bool:
        return (
            table.database not in SYSTEM
            and self.database in ("", table.database)
            and table in self._selection
        )

    def tables(self) -> list[TableId]:
        scope = " AND TABLE_SCHEMA = %s" * bool(self.database)
        sql = f"SELECT TABLE_SCHEMA, TABLE_NAME FROM information_schema.TABLES WHERE {_STORED}{scope}"
        rows = self._session.query(sql, *filter(None, [self.database]))
        names = sorted((intern(text_of(database)), intern(text_of(name))) for database, name in rows)
        return [TableId(database, name) for database, name in names if database not in SYSTEM]

    def selected(self) -> list[TableId]:
        return [table for table in self.tables() if self.selects(table)]

    def definitions(self, tables: Iterable[TableId]) -> dict[TableId, Definition]:
        """Of those that exist, named as `tables` spells them. Waits for no lock."""
        found = {}
        for batch in batches(tables):
            read = self._definitions(batch)
            if self.folds_case:
                read = {folded(table): definition for table, definition in read.items()}
            for table in batch:
                if definition := read.get(folded(table) if self.folds_case else table):
                    found[table] = definition
        return found

    def definition(self, table: TableId) -> Definition | None:
        """Includes any DDL on the table that is in the log, even if its commit is still under way."""
        try:
            # Unlike information_schema, this waits for the DDL's lock.
            self._session.query(f"SHOW COLUMNS FROM {qualified(table)}")
        except (Refused, Interrupted) as error:
            if error.code in DENIED | MISSING | {1102, 1103, 1059, 1356}:  # also bad names and broken views
                return None
            raise
        return self.peek(table)

    def peek(self, table: TableId) -> Definition | None:
        """Waits for no lock."""
        return next(iter(self._definitions([table]).values()), None)

    def has_snapshots(self, table: TableId) -> bool:
        return bool(self._about("TABLES", "ENGINE = 'InnoDB'", "", [table]))

    def writes_only_itself(self, table: TableId) -> bool:
        """Whether it is certainly a table with no trigger. Only a user with the TRIGGER grant sees those."""
        grants = self.grants()
        return (
            any("TRIGGER" in grants.get(scope, ()) for scope in ("*", table.database))
            and bool(self._about("TABLES", _STORED, "", [table]))
            and not self._session.query(
                """SELECT 1 FROM information_schema.TRIGGERS
                WHERE EVENT_OBJECT_SCHEMA = %s AND EVENT_OBJECT_TABLE = %s""",
                *(table.database, table.name),
            )
        )

    def has_function(self, names: Iterable[str]) -> bool:
        sql = (
            "SELECT 1 FROM information_schema.ROUTINES WHERE ROUTINE_TYPE = 'FUNCTION' AND ROUTINE_NAME IN %s"
        )
        return bool((names := sorted(names)) and self._session.query(sql, names))

    def grants(self) -> Mapping[str, set[str]]:
        """Privileges by database, with `*` for the whole server. Includes those of active roles."""
        grants = defaultdict[str, set[str]](set)
        for (line,) in self._session.query("SHOW GRANTS"):
            names, _, rest = text_of(line).removeprefix("GRANT ").partition(" ON ")
            scope, whole, _ = rest.partition(".* TO ")
            if whole:
                every = "SELECT, TRIGGER, RELOAD, LOCK TABLES, REPLICATION SLAVE, REPLICATION CLIENT"
                listed = every if names == "ALL PRIVILEGES" else names
                grants[scope.strip("`").replace("\\", "")].update(name.strip() for name in listed.split(","))
        return grants

    def label(self, table: TableId, column: Column, index: int) -> str:
        """An ENUM's or SET's label, from a row that has it."""
        name = quote(column.name)
        is_set = parse_type(column.source_type).name == "set"
        where = f"{name} & {1 << index}" if is_set else f"{name} + 0 = {index + 1}"
        with suppress(Interrupted):  # the table may have changed; a lost connection shows at the next query
            for text, number in self._session.query(
                f"SELECT CONVERT({name} USING utf8mb4), CAST({name} AS UNSIGNED) FROM {qualified(table)} "
                f"WHERE {where} LIMIT 1"
            ):
                return str(text.split(",")[(number % (1 << index)).bit_count()] if is_set else text)
        raise UnknownLabel(f"The catalog does not give label {index + 1} of column {column.name} exactly")

    def _definitions(self, tables: Sequence[TableId]) -> dict[TableId, Definition]:
        kinds = self._about("TABLES", _STORED, ", TABLE_TYPE, ENGINE", tables)
        fields = """, ORDINAL_POSITION, COLUMN_NAME, COLUMN_TYPE, CHARACTER_SET_NAME, IS_NULLABLE, COLUMN_KEY,
            COLUMN_DEFAULT, EXTRA, GENERATION_EXPRESSION"""
        columns = self._about("COLUMNS", "TRUE", fields, tables)
        fields = ", INDEX_NAME, SEQ_IN_INDEX, COLUMN_NAME, INDEX_TYPE"
        indexes = self._about("STATISTICS", "NON_UNIQUE = 0", fields, tables)
        found, mariadb = {}, self._session.mariadb
        # MariaDB's IN ignores case even where its names do not.
        asked = kinds if len(tables) == 1 or self.folds_case else tables
        for table in (table for table in asked if table in kinds and table in columns):
            entries, parts = tuple(sorted(columns[table])), tuple(sorted(indexes.get(table, ())))
            try:
                found[table] = _shared(entries, parts, kinds[table][0] if mariadb else None)
            except UnknownType as error:
                raise UnknownType(f"{table}: {error.cause}", error.remedy) from None
        return found

    def _about(
        self, view: str, where: str, fields: str, tables: Sequence[TableId]
    ) -> dict[TableId, list[_Row]]:
        """`tables` are of one database."""
        names = [table.name for table in tables]
        # MariaDB goes straight to a table only for `=`.
        scope, value = ("= %s", names[0]) if len(names) == 1 else ("IN %s", names)
        sql = f"""SELECT TABLE_SCHEMA, TABLE_NAME{fields} FROM information_schema.{view}
            WHERE {where} AND TABLE_SCHEMA = %s AND TABLE_NAME {scope}"""
        found = defaultdict(list)
        for row in self._session.query(sql, tables[0].database, value):
            texts = tuple([text_of(v) if isinstance(v, bytes) else v for v in row])
            found[texts[:2]].append(texts[2:])
        return {TableId(*names): rows for names, rows in found.items()}


@lru_cache(_SHARED)
def _shared(columns: tuple[_Row, ...], index_rows: tuple[_Row, ...], on_mariadb: _Row | None) -> Definition:
    entries = [_Entry._make(row) for row in columns]
    return (
        _define_on_mariadb(entries, index_rows, *on_mariadb) if on_mariadb else _define(entries, index_rows)
    )


def _define(entries: list[_Entry], index_rows: Sequence[_Row]) -> Definition:
    columns = tuple(make_column(e.name, e.type, e.charset, e.nullable == "YES") for e in entries)
    indexes = defaultdict(list)
    for index, _, name, _ in index_rows:
        indexes[index].append(name)
    required = {c.name for c in columns if not c.nullable}
    chosen = {e.name for e in entries if e.key == "PRI"}  # what the server uses, so a minimal image has it
    usable = [name for name, parts in indexes.items() if required.issuperset(parts)]
    usable.sort(key=lambda name: (name != "PRIMARY", set(indexes[name]) != chosen))
    return Definition(
        columns,
        tuple(tuple(indexes[name]) for name in usable),
        "PRIMARY" in usable,
        frozenset(e.name for e in entries if e.default is not None),
        frozenset(e.name for e in entries if "GENERATED" in e.extra or "auto_increment" in e.extra),
    )


def _define_on_mariadb(
    entries: list[_Entry], index_rows: Sequence[_Row], kind: str, engine: str
) -> Definition:
    """Adds what the log has but the catalog hides: a versioned row's period, and hashes of long keys."""
    entries = [e._replace(default=None) if e.default == "NULL" else e for e in entries]
    hashes = {row[0] for row in index_rows if row[3] == "HASH" and engine != "MEMORY"}
    if kind == "SYSTEM VERSIONED" and not any(e.expression == "ROW END" for e in entries):
        for edge in ("start", "end"):
            period = _Entry(
                0, f"row_{edge}", "timestamp(6)", None, "NO", "", None, "GENERATED", f"ROW {edge.upper()}"
            )
            entries.append(period)
        index_rows = [*index_rows, *((index, 0, "row_end", "") for index in {row[0] for row in index_rows})]
    definition = _define(entries, index_rows)
    columns = [
        replace(column, details=(_ROW_END,)) if entry.expression == "ROW END" else column
        for column, entry in zip(definition.columns, entries, strict=True)
    ]
    if hashes:
        columns[-1] = replace(columns[-1], details=(*columns[-1].details, ("hashes", str(len(hashes)))))
    expressions = {e.name for e in entries if e.default is not None and not _CONSTANT.fullmatch(e.default)}
    return replace(definition, columns=tuple(columns), computed=definition.computed | expressions)


def text_of(value: str | bytes) -> str:
    return value.decode(errors="replace") if isinstance(value, bytes) else value
