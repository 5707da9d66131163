"""The catalog's foreign keys."""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator

from tailrace.model.schema import TableId
from tailrace.sources.mysql.cascades import Link
from tailrace.sources.mysql.catalog import Catalog, qualified, text_of
from tailrace.sources.mysql.session import Session
from tailrace.sources.mysql.types import quote

_COLUMNS = """SELECT TABLE_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, REFERENCED_TABLE_SCHEMA,
    REFERENCED_TABLE_NAME, REFERENCED_COLUMN_NAME
    FROM information_schema.KEY_COLUMN_USAGE WHERE REFERENCED_TABLE_NAME IS NOT NULL"""
_RULES = """SELECT CONSTRAINT_SCHEMA, TABLE_NAME, CONSTRAINT_NAME, DELETE_RULE, UPDATE_RULE
    FROM information_schema.REFERENTIAL_CONSTRAINTS WHERE TRUE"""


def unlogged_links(session: Session, catalog: Catalog) -> list[Link]:
    """Those that may lead to selected tables, also by way of other tables and databases."""
    native = session.query("SHOW GLOBAL VARIABLES LIKE 'innodb_native_foreign_keys'")
    if native and native[0][1] == "OFF":  # the server itself cascades, and logs it
        return []
    links: list[Link] = []
    done: set[str] = set()
    while (
        databases := {catalog.database, *(link.parent.database for link in links if catalog.database)} - done
    ):
        links += [link for database in databases for link in _links(session, database)]
        done |= databases
    return links


def _links(session: Session, database: str) -> Iterator[Link]:
    def rows(sql: str, column: str) -> list[list[str]]:
        found = session.query(f"{sql} AND {column} = %s", database) if database else session.query(sql)
        return [list(map(text_of, row)) for row in found]

    columns = defaultdict(set)
    for schema, name, constraint, *parent, column in rows(_COLUMNS, "TABLE_SCHEMA"):
        columns[TableId(schema, name), constraint, TableId(*parent)].add(column.lower())
    rules = (
        {(TableId(s, n), c): rest for s, n, c, *rest in rows(_RULES, "CONSTRAINT_SCHEMA")} if columns else {}
    )
    for (child, constraint, target), names in columns.items():
        actions = rules.get((child, constraint)) or _printed_rules(session, child, constraint)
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
