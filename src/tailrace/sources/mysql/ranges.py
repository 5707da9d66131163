"""Cutting a table into key ranges. Only the server compares keys, so its collations decide their order."""

from __future__ import annotations

import re
from collections.abc import Sequence
from itertools import pairwise, takewhile
from typing import Any

from tailrace.model.errors import Damaged
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.source import KeyRange
from tailrace.sources.mysql.catalog import qualified
from tailrace.sources.mysql.session import Session
from tailrace.sources.mysql.types import INTEGERS, PRINTED, charset_of, parse_type, quote

RANGE_BYTES = 64 << 20
_SAMPLE = 100  # rows
_TIMES = ("date", "datetime", "timestamp", "time")
# The rest sort in one way and compare in another, or do not survive being printed.
_ORDERED = (*INTEGERS, *_TIMES, "decimal", "year", "char", "varchar", "binary", "varbinary", *PRINTED)

Edge = list[str]  # the first columns of a key, each as the hexadecimal of its text


def split(session: Session, table: TableId, schema: Schema) -> list[KeyRange]:
    name, columns = qualified(table), _range_columns(schema)
    lengths = " + ".join(f"IFNULL(LENGTH({quote(c.name)}), 0)" for c in schema.columns[:200])
    sample = f"(SELECT {lengths} AS size FROM {name} LIMIT {_SAMPLE}) sample"
    ((count, sampled),) = session.query(f"SELECT COUNT(*), AVG(size) FROM {sample}")
    each = max(1, RANGE_BYTES // (int(sampled or 0) + 4 * len(schema.columns)))
    if count < min(_SAMPLE, each):  # that was the whole table
        return [KeyRange([None, None], max(count, 1))]
    estimates = session.query(
        "SELECT TABLE_ROWS FROM information_schema.TABLES WHERE TABLE_SCHEMA = %s AND TABLE_NAME = %s",
        *(table.database, table.name),
    )
    rows = int(estimates[0][0] or 0) if estimates else 0
    edges = _even_edges(session, name, schema, rows, each) if columns else []
    if edges is None:
        edges = _walked_edges(session, name, columns, each)
    share = max(rows // (len(edges) + 1), 1)
    return [KeyRange([low, high], share) for low, high in pairwise([None, *edges, None])]


def condition(schema: Schema, bounds: Any) -> str:
    """From the first edge, inclusive, to the second."""
    columns, (low, high, *_) = _range_columns(schema), bounds
    sides = [
        _compare(columns, edge, *signs) for edge, signs in ((low, (">", ">=")), (high, ("<", "<"))) if edge
    ]
    return " AND ".join(sides) or "TRUE"


def _range_columns(schema: Schema) -> list[Column]:
    return list(takewhile(lambda c: parse_type(c.source_type).name in _ORDERED, schema.key_columns))


def _even_edges(session: Session, name: str, schema: Schema, rows: int, each: int) -> list[Edge] | None:
    """By arithmetic, where the key is one integer and so dense that no range can be far too large."""
    key, *others = schema.key_columns
    if others or parse_type(key.source_type).name not in INTEGERS:
        return None
    least, most = session.query(f"SELECT MIN({quote(key.name)}), MAX({quote(key.name)}) FROM {name}")[0]
    if least is None:
        return []
    if most - least > 4 * max(rows, each):
        return None
    return [[str(edge).encode().hex()] for edge in range(least + each, most + 1, each)]


def _walked_edges(session: Session, name: str, columns: Sequence[Column], each: int) -> list[Edge]:
    """Each query steps over one range's worth of the key's index."""
    keys = ", ".join(quote(c.name) for c in columns)
    texts = ", ".join(f"HEX(CAST({quote(c.name)} AS BINARY))" for c in columns)
    edges: list[Edge] = []
    while True:
        after = _compare(columns, edges[-1], ">", ">") if edges else "TRUE"
        step = f"SELECT {keys} FROM {name} WHERE {after} ORDER BY {keys} LIMIT 1 OFFSET {each - bool(edges)}"
        if not (found := session.query(f"SELECT {texts} FROM ({step}) edge")):
            return edges
        edges.append(list(found[0]))


def _compare(columns: Sequence[Column], edge: Edge, sign: str, last_sign: str) -> str:
    # Spelled out, because the optimiser makes no index range of (a, b) > (x, y).
    name, value = quote(columns[0].name), _literal(columns[0], edge[0])
    if len(edge) == 1:
        return f"{name} {last_sign} {value}"
    return (
        f"({name} {sign} {value} OR {name} = {value} AND {_compare(columns[1:], edge[1:], sign, last_sign)})"
    )


def _literal(column: Column, hexadecimal: str) -> str:
    kind, data = parse_type(column.source_type).name, bytes.fromhex(hexadecimal)
    if kind in PRINTED:
        return f"x'{data.hex()}'"
    if kind.endswith(("char", "binary")):
        return f"_{charset_of(column)} x'{data.hex()}'"
    if not re.fullmatch(rb"[-0-9.: ]+", data):
        raise Damaged(f"A range of column {column.name} has an edge that is not {kind}", "Repair the table.")
    return f"'{data.decode()}'" if kind in _TIMES else data.decode()
