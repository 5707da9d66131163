"""The catalog's foreign keys."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator

from tailrace.model.schema import TableId
from tailrace.sources.mysql.cascades import ACTIONS, Link
from tailrace.sources.mysql.catalog import Catalog, qualified, text_of
from tailrace.sources.mysql.session import Session
from tailrace.sources.mysql.types import quote

_COLUMNS = """SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_SCHEMA,
    REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
    FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL"""
_RULES = """SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, UNIQUE_CONSTRAINT_SCHEMA,
    REFERENCED_TABLE_NAME, DELETE_RULE, UPDATE_RULE
    FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE TRUE"""


class ForeignKeys:
    """Those that cascade unlogged, and may lead to selected tables, also by way of other databases."""

    def __init__(self, session: Session, catalog: Catalog) -> None:
        self._session = session
        self._catalog = catalog
        self._databases: set[str] = set()  # those read, if the URL names one

    def all(self) -> list[Link]:
        self._databases = {self._catalog.database}
        return [] if self._logged() else self._with_ancestors(self._links(self._catalog.database))

    def of(self, children: Collection[TableId]) -> list[Link]:
        """After `all`: those of some tables, and of any database that only they lead to."""
        asked = [child for child in children if not self._catalog.database or self._has_read(child.database)]
        if not asked or self._logged():
            return []
        return self._with_ancestors(
            link for child in asked for link in self._links(child.database, child.name)
        )

    def _logged(self) -> bool:
        native = self._session.query("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")
        return bool(native) and native[0][1] == "OFF"  # the server itself cascades, and logs it

    def _has_read(self, database: str) -> bool:
        if self._catalog.folds_case:
            return database.lower() in map(str.lower, self._databases)
        return database in self._databases

    def _with_ancestors(self, found: Iterable[Link]) -> list[Link]:
        links = list(found)
        while self._catalog.database and (more := {link.parent.database for link in links} - self._databases):
            links += [link for database in more for link in self._links(database)]
            self._databases |= more
        return [link for link in links if link.cascades]

    def _links(self, database: str, table: str = "") -> Iterator[Link]:
        def rows(sql: str, column: str) -> list[list[str]]:
            scope = {name: value for name, value in ((column, database), ("TABLE_NAME", table)) if value}
            found = self._session.query(sql + "".join(f" AND {name} = %s" for name in scope), *scope.values())
            return [list(map(text_of, row)) for row in found]

        rules = {(s, n, c): rest for s, n, c, *rest in rows(_RULES, "CONSTRAINT_SCHEMA")}
        # Columns matter only to updates, and asking for them takes the server through every table's indexes.
        if not self._session.mariadb and not any(rule[-1] in ACTIONS for rule in rules.values()):
            for (schema, name, _), (parent_schema, parent, *actions) in rules.items():
                yield Link(TableId(parent_schema, parent), frozenset(), TableId(schema, name), *actions)
            return
        columns = defaultdict(set)
        for schema, name, constraint, *parent_names, column in rows(_COLUMNS, "TABLE_SCHEMA"):
            columns[TableId(schema, name), constraint, TableId(*parent_names)].add(column.lower())
        for (child, constraint, target), names in columns.items():
            rule = rules.get((child.database, child.name, constraint))
            actions = rule[2:] if rule else _printed_rules(self._session, child, constraint)
            yield Link(target, frozenset(names), child, *actions)


def _printed_rules(session: Session, child: TableId, constraint: str) -> list[str]:
    """MariaDB hides the rules from a user who may only SELECT, but prints them. Unknown ones cascade."""
    rows = session.allowed(f"SHOW CREATE TABLE {qualified(child)}")
    start = f"  CONSTRAINT {quote(constraint)} FOREIGN KEY "
    lines = [line for row in rows or () for line in text_of(row[1]).split("\n") if line.startswith(start)]
    if len(lines) != 1:
        return ["CASCADE", "CASCADE"]
    rules = dict(re.findall(r" ON (DELETE|UPDATE) (CASCADE|SET NULL)", lines[0].rpartition(")")[2]))
    return [rules.get("DELETE", ""), rules.get("UPDATE", "")]
