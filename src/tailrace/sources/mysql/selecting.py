"""Queries whose rows are decoded natively, to the very values that the log gives."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import closing

import pyarrow as pa

from tailrace.model.events import Rows
from tailrace.model.schema import Column, Schema, TableId
from tailrace.sources.mysql.catalog import qualified
from tailrace.sources.mysql.results import ResultDecoder
from tailrace.sources.mysql.session import Interrupted, Refused, Session
from tailrace.sources.mysql.types import quote, select_expression

BATCH_BYTES = 16 << 20
_QUERY = 0x03


def unconverted(session: Session) -> None:
    """Until the end of `rows`, text comes as it is stored."""
    session.query("SET character_set_results = binary")


def begin(session: Session, table: TableId, schema: Schema, sql: str) -> ResultDecoder:
    """After `unconverted`. Returns once the server has accepted the query."""
    session.command(_QUERY, sql.encode())
    decoder = ResultDecoder(table, schema)
    while not decoder.started:
        session.receive(decoder.window, 1.0)
        with session.errors():
            decoder.run(BATCH_BYTES)
    return decoder


def rows(session: Session, decoder: ResultDecoder) -> Iterator[Rows]:
    while True:
        with session.errors():
            full = decoder.run(BATCH_BYTES)
        if full or decoder.finished:
            yield from decoder.take()
        if decoder.finished:
            session.resume()
            session.query("SET character_set_results = utf8mb4")
            return
        if not full:
            session.receive(decoder.window, 1.0)


def default_of(control: Session, table: TableId, column: Column) -> pa.Scalar | None:
    """A column's constant default. None if the server will not say, as when the table has no row to ask."""
    expression = select_expression(column, f"DEFAULT({quote(column.name)})")
    sql = f"SELECT {expression} FROM {qualified(table)} LIMIT 1"
    with closing(Session(control.address)) as session:
        try:
            unconverted(session)
            found = list(rows(session, begin(session, table, Schema((column,), (), column.id), sql)))
        except (Refused, Interrupted):
            return None
    # One that had to be substituted is left to a repair, which counts it.
    return found[0].batch[column.field][0] if found and not found[0].substituted else None
