"""Reading a table with binary COPY, in ranges that any number of sessions can take in parallel."""

from __future__ import annotations

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from itertools import pairwise, takewhile
from typing import Any

import pyarrow as pa

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.events import Rows
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.source import KeyRange
from tailrace.sources.native.batches import Gatherer
from tailrace.sources.postgres import catalog
from tailrace.sources.postgres._copy import CopyDecoder
from tailrace.sources.postgres._inbox import Inbox
from tailrace.sources.postgres._values import Target
from tailrace.sources.postgres.catalog import Table
from tailrace.sources.postgres.publication import Publication
from tailrace.sources.postgres.session import ServerError, Session, literal, quote
from tailrace.sources.postgres.types import FIRST_USER_OID, codec, copy_expression, detail

RANGE_BYTES = 64 << 20
BATCH_BYTES = 16 << 20
UNFIT_KEY = (
    "a key holds an infinity, a NaN or a date outside the years 1 to 9999."
    " Add text_columns=TABLE.COLUMN to the source's URL to copy that column as text"
)
_PAGES_PER_RANGE = 20  # that are sampled to place its bounds
_SILENCE = 3600.0  # seconds that a scan may run without a row
_SIZE = """
SELECT sum(pg_table_size(oid))::int8, sum(pages)::int8,
  sum(CASE WHEN relpages > 0 AND reltuples > 0 THEN reltuples / relpages ELSE 60 END * pages)::int8
FROM pg_class, LATERAL (SELECT pg_relation_size(oid) / current_setting('block_size')::int) p(pages)
WHERE oid = ANY(%s::oid[])
"""


@contextmanager
def opened(session: Session, name: TableId, schema: Schema) -> Iterator[Table]:
    """A transaction in which the table has `schema`.

    It takes the lock of any SELECT, but before its snapshot: a TRUNCATE or a rewrite that got in between
    would leave the snapshot an empty table.
    """
    quoted, user = quote(name.schema, name.name), quote(session.value("SELECT current_user::text"))
    try:
        with session.transaction():
            session.query(f"LOCK TABLE {quoted} IN ACCESS SHARE MODE")
            found = catalog.roots(session, name)
            table = catalog.describe(session, Publication.read(session), found).get(name)
            if table and table.problem:
                raise TailraceError(table.problem.problem, table.problem.fix)
            expected = (
                tuple(replace(c, id=0) for c in schema.columns),
                tuple(c.name for c in schema.key_columns),
            )
            if not table or (table.columns, table.key) != expected:
                raise Unavailable(f"{name} has changed since its schema was read")
            yield table
    except ServerError as error:
        if error.code != "42501":
            raise
        if "row-level security" in error.cause:
            raise TailraceError(
                f"Row-level security hides rows of {name}, though the log has them all",
                f"ALTER ROLE {user} BYPASSRLS;",
            ) from error
        grants = f"GRANT USAGE ON SCHEMA {quote(name.schema)} TO {user}; GRANT SELECT ON {quoted} TO {user};"
        raise TailraceError(error.cause, grants) from error


def split(session: Session, name: TableId, schema: Schema) -> list[KeyRange]:
    """By key. Ranges of pages would not do: VACUUM FULL moves rows between them, and logs nothing."""
    with opened(session, name, schema) as table:
        size, pages, rows = session.query(_SIZE, [list(table.leaves)])[0]
        count = math.ceil((size or 0) / RANGE_BYTES)
        # Only the server compares keys, so any collation is right. An extension's operators are not in reach.
        columns = list(takewhile(lambda c: detail(c, "base") < FIRST_USER_OID, schema.key_columns))
        inner = _edges(session, table, columns, count, pages) if count > 1 and pages and columns else []
    each = (rows or 0) // (len(inner) + 1)
    return [KeyRange({"from": low, "to": high}, each) for low, high in pairwise([None, *inner, None])]


def _edges(session: Session, table: Table, columns: list[Column], count: int, pages: int) -> list[list[str]]:
    names = ", ".join(quote(c.name) for c in columns)
    aliases = ", ".join(f"k{i}" for i in range(len(columns)))
    texts = ", ".join(f"concat(k{i})" for i in range(len(columns)))
    percent = min(100.0, 100 * count * _PAGES_PER_RANGE / pages)
    firsts = session.query(
        f"SELECT DISTINCT ON (tile) {texts} FROM (SELECT *, ntile({count}) OVER (ORDER BY {aliases}) tile"
        f" FROM (SELECT {names} FROM {table.scanned} TABLESAMPLE SYSTEM ({percent})) s({aliases})) t"
        f" WHERE tile > 1 ORDER BY tile, {aliases}",
        patience=_SILENCE,
    )
    return [list(edge) for edge in dict.fromkeys(firsts)]


def copy(session: Session, table: Table, schema: Schema, bounds: dict[str, Any]) -> Iterator[Rows]:
    """The rows within `bounds`, inside the transaction of `opened`."""
    names = [quote(c.name) for c in schema.key_columns]
    conditions = [
        f"({', '.join(names[: len(edge)])}) {operator} ({', '.join(map(literal, edge))})"
        for operator, edge in ((">=", bounds.get("from")), ("<", bounds.get("to")))
        if edge
    ]
    return _select(session, table, schema, f"{table.scanned} WHERE {' AND '.join(conditions) or 'true'}")


def initial_value(session: Session, table: Table, column: Column) -> pa.Scalar | None:
    """What old rows have in a column that was added with a default, if the catalog tells it."""
    text = table.defaulted[column.name]
    if text is None or column.type.startswith("list") or column.source_type.endswith("]"):
        return None
    value = f"(SELECT ({literal(text)}::{column.source_type}[])[1]) s({quote(column.name)})"
    try:
        (rows,) = _select(session, table, Schema((column,), (), column.id), value)
    except ServerError:  # its type has changed since, or a domain now refuses it
        if not session.idle:
            raise
        return None
    return None if rows.substituted else rows.batch[column.field][0]


def _select(session: Session, table: Table, schema: Schema, source: str) -> Iterator[Rows]:
    selected = ", ".join(map(copy_expression, schema.columns))
    gatherer, inbox = Gatherer(), Inbox()
    decoder = CopyDecoder(Target(gatherer, table.id, schema, list(map(codec, schema.columns))))
    session.begin_copy(f"COPY (SELECT {selected} FROM {source}) TO STDOUT (FORMAT binary)")
    size: int | None = 0
    heard = time.monotonic()
    while size is not None:
        size = session.receive(inbox, 1 << 20)
        if not decoder.run(inbox):
            raise TailraceError(f"{table.id}: {UNFIT_KEY}")
        if size is None or gatherer.size >= BATCH_BYTES:
            yield from gatherer.take_fragment()
        if size:
            heard = time.monotonic()
        elif size == 0 and not session.wait(1) and time.monotonic() - heard > _SILENCE:
            raise Unavailable(f"PostgreSQL has sent no row of {table.id} for {_SILENCE:g} s")
