"""A table as SELECT prints it, turned into the documented values with none of Tailrace's code."""

from collections import Counter
from datetime import UTC, date, datetime
from decimal import Decimal

LAX = "SET sql_mode = 'ALLOW_INVALID_DATES', time_zone = '+00:00'"
_COLUMNS = """SELECT COLUMN_NAME, DATA_TYPE, NUMERIC_PRECISION FROM information_schema.COLUMNS
    WHERE TABLE_SCHEMA = DATABASE() AND TABLE_NAME = '{}' ORDER BY ORDINAL_POSITION"""


def columns(stage, table):
    return [(name, _text(kind), precision) for name, kind, precision in stage.run(_COLUMNS.format(table))]


def select(stage, table):
    plans = [_plan(f"`{name}`", kind, precision) for name, kind, precision in columns(stage, table)]
    rows = stage.run(LAX, f"SELECT {', '.join(sql for sql, _ in plans)} FROM {table}")
    return Counter(
        tuple(None if cell is None else read(cell) for cell, (_, read) in zip(row, plans, strict=True))
        for row in rows
    )


def _plan(name, kind, precision):
    printed = f"CONVERT({name} USING utf8mb4)"
    if (kind.endswith("int") and kind not in ("point", "multipoint")) or kind in ("bit", "year"):
        return f"{name} + 0", int
    if kind in ("float", "double"):
        return f"{name} * 1e0", float
    if kind == "decimal":
        return printed, Decimal if precision <= 38 else lambda text: f"{Decimal(text):f}"
    if kind in ("date", "datetime", "timestamp"):
        return printed, lambda text: _moment(text, kind)
    if kind == "time":
        return printed, _microseconds
    if kind.endswith(("char", "text")) or kind in ("enum", "set", "json", "uuid", "inet4", "inet6"):
        return f"CAST({name} AS CHAR CHARSET utf8mb4)", _text
    return f"CAST({name} AS BINARY)", bytes


def _text(value):
    return value.decode() if isinstance(value, bytes) else value


def _moment(text, kind):
    try:
        value = date.fromisoformat(text) if kind == "date" else datetime.fromisoformat(text)
    except ValueError:
        return None
    return value.replace(tzinfo=UTC) if kind == "timestamp" else value


def _microseconds(text):
    hours, minutes, seconds = map(Decimal, text.lstrip("-").split(":"))
    return int(((hours * 60 + minutes) * 60 + seconds) * 10**6) * (-1 if text.startswith("-") else 1)
