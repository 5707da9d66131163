"""Queries whose rows are decoded natively, to the very values that the log gives."""

from __future__ import annotations

import struct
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
_QUERY, _PREPARE, _EXECUTE, _CLOSE = 0x03, 0x16, 0x17, 0x19
_UNPREPARED = (1047, 1295, 1461)  # a proxy has no such command, or the server no room for a statement


def unconverted(session: Session) -> None:
    """Until the end of `rows`, text comes as it is stored."""
    session.query("SET character_set_results = binary")


def begin(session: Session, table: TableId, schema: Schema, sql: str) -> ResultDecoder:
    """After `unconverted`. Returns once the server has accepted the query."""
    if statement := _prepared(session, sql):
        session.command(_EXECUTE, statement + struct.pack("<BI", 0, 1))
    else:
        session.command(_QUERY, sql.encode())
    decoder = ResultDecoder(table, schema, statement)
    while not decoder.started:
        session.receive(decoder.window, 1.0)
        with session.errors():
            decoder.run(BATCH_BYTES)
    return decoder


def _prepared(session: Session, sql: str) -> bytes:
    """The statement's id, or none. Printing numbers and times is a third of the server's work on a row."""
    session.command(_PREPARE, sql.encode())
    try:
        statement, columns = struct.unpack_from("<x4sH", session.packet())
    except Refused as error:
        if error.code in _UNPREPARED:
            return b""
        raise
    for _ in range(columns + 1):
        session.packet()
    return bytes(statement)


def rows(session: Session, decoder: ResultDecoder) -> Iterator[Rows]:
    while True:
        with session.errors():
            full = decoder.run(BATCH_BYTES)
        if full or decoder.finished:
            yield from decoder.take()
        if decoder.finished:
            if decoder.statement:
                session.command(_CLOSE, decoder.statement)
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
