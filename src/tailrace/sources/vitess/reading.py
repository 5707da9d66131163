"""Reading tables shard by shard, with SQL.

VStream's copy phase is not used: it cannot be resumed exactly, runs one table at a time, and rounds FLOATs.
"""

from __future__ import annotations

import itertools
from collections.abc import Generator, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing, contextmanager
from dataclasses import replace
from decimal import Decimal
from typing import Any

from tailrace.model.errors import Damaged, Unavailable
from tailrace.model.events import Position, Rows
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.source import KeyRange
from tailrace.sources.mysql.types import INTEGERS, charset_of, parse_type, quote, select_expression
from tailrace.sources.native.batches import Gatherer, TableBuilder
from tailrace.sources.vitess import position
from tailrace.sources.vitess.gate import SELECT, Refused, Session, literal
from tailrace.sources.vitess.keyspace import END, EXECUTED, Keyspace
from tailrace.sources.vitess.shape import Layout, Shape, has_labels, is_shard, layout_of, row_reader

RANGE_BYTES = 64 << 20
BATCH_BYTES = 16 << 20

_LOCK_SECONDS = 2.0
_IN_UTC = SELECT.replace("SELECT", "SELECT /*+ SET_VAR(time_zone = '+00:00') */")
_SPLITTABLE = (*INTEGERS, "decimal", "date", "datetime", "char", "varchar", "binary", "varbinary")


def split(keyspace: Keyspace, table: TableId, schema: Schema) -> list[KeyRange]:
    shape = _shape(keyspace, table, schema)
    visible = keyspace.executed(shape.layouts)

    def of_shard(shard: str) -> list[KeyRange]:
        session = keyspace.gate.session(keyspace.name, shard, keyspace.gate.settings.tablet_type)
        column = next((c for c in shape.layouts[shard] if c.name in shape.keys[shard][:1]), None)
        cuts, rows = _cuts(session, table, column)
        common = {"shard": shard, "visible": visible[shard], "column": column.name if column else None}
        pairs = itertools.pairwise([None, *cuts, None])
        return [KeyRange({**common, "from": low, "before": high}, rows) for low, high in pairs]

    with ThreadPoolExecutor(8) as threads:
        return [part for parts in threads.map(of_shard, shape.layouts) for part in parts]


def read(keyspace: Keyspace, table: TableId, schema: Schema, bounds: Any) -> Iterator[Rows]:
    shard, tablet_type = bounds["shard"], keyspace.gate.settings.tablet_type
    if shard not in keyspace.shards():
        raise Unavailable(
            f"Shard {shard} of keyspace {keyspace.name} was resharded while {table} was being read"
        )
    layout = keyspace.layout(table.name, shard)
    if layout != layout_of(schema):
        layout = _shape(keyspace, table, schema).layouts.get(shard)
    column = next((c for c in layout or () if c.name == bounds["column"]), None)
    if not layout or (bounds["column"] and not column):
        raise Unavailable(f"{table} changed on shard {shard} while it was being read")
    limits = ((">=", bounds["from"]), ("<", bounds["before"]))
    where = [
        f"{quote(column.name)} {sign} {_literal(column, cut)}"
        for sign, cut in limits
        if column and cut is not None
    ]
    with closing(keyspace.gate.session(keyspace.name, shard, tablet_type)) as session:
        # A transaction keeps us on the one replica that has caught up. A primary's are too scarce to hold.
        if tablet_type != "primary":
            session.execute("START TRANSACTION READ ONLY")
        if session.execute(f"{SELECT} WAIT_FOR_EXECUTED_GTID_SET({literal(bounds['visible'])}, 20)") != [
            ("0",)
        ]:
            raise Unavailable(
                f"A {tablet_type} tablet of {keyspace.name}/{shard} is behind the captured changes"
            )
        yield from _batches(table, schema, [(shard, layout, session)], where)


@contextmanager
def read_exact(
    keyspace: Keyspace, table: TableId, schema: Schema
) -> Iterator[tuple[Position, Iterator[Rows]]]:
    shape, mark = _shape(keyspace, table, schema), keyspace.end()
    with ExitStack() as stack:
        parts = []
        for shard, layout in shape.layouts.items():
            session = stack.enter_context(closing(keyspace.gate.session(keyspace.name, shard)))
            mark[shard] = _snapshot(keyspace, table, shard, session)
            parts.append((shard, layout, session))
        batches = stack.enter_context(closing(_batches(table, schema, parts, [])))
        yield {"shards": mark}, batches


def _snapshot(keyspace: Keyspace, table: TableId, shard: str, session: Session) -> str:
    """Begin a transaction, and give the GTIDs of exactly those changes to the table that it sees."""

    def begin() -> str:
        session.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
        return position.union(*session.execute(END)[0])  # which is when vtgate really begins

    for _ in range(3):  # no lock is needed if nothing commits meanwhile
        before = position.union(*session.execute(EXECUTED)[0])
        if begin() == before:
            return before
        session.execute("ROLLBACK")
    with closing(keyspace.gate.session(keyspace.name, shard)) as locker:
        try:
            locker.execute(
                f"FLUSH LOCAL TABLES {quote(keyspace.name)}.{quote(table.name)} WITH READ LOCK", _LOCK_SECONDS
            )
        except Refused as error:
            raise Unavailable(
                f"Cannot lock {table} on shard {shard} for an exact read: {error.cause}",
                "It must be in the VSchema and free of long transactions; or give it a primary key.",
            ) from None
        return begin()


def _shape(keyspace: Keyspace, table: TableId, schema: Schema) -> Shape:
    shape = keyspace.shapes([table.name]).get(table.name)
    if shape:  # a new vindex changes the key, but is no reason not to read
        shape = replace(shape, placed_by=None if any(map(is_shard, schema.columns)) else ())
    if not shape or shape.schema(schema).columns != schema.columns:
        raise Unavailable(f"The definition of {table} changed while it was being read")
    if cause := shape.misfit(schema):
        raise Unavailable(
            f"{table} cannot be read while its shards disagree: {cause}", "Finish the migration."
        )
    return shape


def _batches(
    table: TableId, schema: Schema, parts: Sequence[tuple[str, Layout, Session]], where: list[str]
) -> Generator[Rows, None, None]:
    """Shards are read in turn, since a tablet ends a transaction that stands idle."""
    gatherer = Gatherer()
    builder = TableBuilder(gatherer, table, schema)
    with ExitStack() as stack:
        streams = []
        for shard, layout, session in parts:
            sql = f"{_IN_UTC} {', '.join(map(_expression, layout))} FROM {quote(table.name)}"
            stream = session.stream(f"{sql} WHERE {' AND '.join(where)}" if where else sql)
            streams.append(
                (stack.enter_context(closing(stream)), row_reader(builder, layout, shard, from_log=False))
            )
        while streams:
            for stream, reader in list(streams):
                if (response := next(stream, None)) is None:
                    streams.remove((stream, reader))
                    continue
                try:
                    reader.put_result(response)
                except Damaged as error:
                    raise Unavailable(f"{table} changed while it was being read: {error.cause}") from None
                if gatherer.size >= BATCH_BYTES:
                    yield from gatherer.take_fragment()
    yield from gatherer.take_fragment()


def _expression(column: Column) -> str:
    """A column as the log has it: text in its own character set, labels as the catalog spells them."""
    if has_labels(column):
        return f"CONVERT({quote(column.name)} USING utf8mb3)"
    if charset_of(column) not in ("binary", "utf8mb4"):
        return f"CONVERT({quote(column.name)} USING binary)"
    return select_expression(column)


def _cuts(session: Session, table: TableId, column: Column | None) -> tuple[list[str], int]:
    """Rising values of the key's first column, in hex, and about how many rows lie between two."""
    statistics = session.rows(
        f"""{SELECT} table_rows, avg_row_length FROM information_schema.tables
        WHERE table_schema = database() AND table_name = {literal(table.name)}"""
    )
    rows, width = (int(cell or 0) for cell in statistics[0]) if statistics else (0, 0)
    step = max(1, RANGE_BYTES // (width or 256))
    if not column or (kind := parse_type(column.source_type).name) not in _SPLITTABLE:
        return [], rows
    name, source = quote(column.name), quote(table.name)
    if kind in INTEGERS and rows > step:
        low, high = (
            int(cell or 0) for cell in session.rows(f"{SELECT} MIN({name}), MAX({name}) FROM {source}")[0]
        )
        if high - low < rows * 1024:  # dense, allowing for the ids that went to other shards
            count = -(-rows // step)
            even = sorted({low + (high - low) * i // count for i in range(1, count)})
            return [str(cut).encode().hex() for cut in even], rows // count
    cuts: list[str] = []
    while True:
        after = f"WHERE {name} > {_literal(column, cuts[-1])}" if cuts else ""
        sql = f"{SELECT} HEX(CONVERT({name} USING binary)) FROM {source} {after} ORDER BY {name}"
        if not (found := session.rows(f"{sql} LIMIT {step}, 1")):
            return cuts, step if cuts else rows
        cuts.append(found[0][0])


def _literal(column: Column, cut: str) -> str:
    value, kind = bytes.fromhex(cut), parse_type(column.source_type).name
    if kind in (*INTEGERS, "decimal"):
        return f"{Decimal(value.decode()):f}"
    if kind in ("date", "datetime"):
        return literal(value.decode())
    return f"_{charset_of(column)} X'{value.hex()}'"
