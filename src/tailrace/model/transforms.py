"""What a sink does with particular tables: how it shapes their rows, and how it partitions them."""

from __future__ import annotations

import re
from dataclasses import dataclass
from fnmatch import fnmatchcase
from typing import Any, Literal

from tailrace.model.contracts import Promise
from tailrace.model.schema import TableId
from tailrace.model.sql import quoted

Mode = Literal["merge", "append", "soft_delete", "scd2"]
TIMES = ("year", "month", "day", "hour")
MOST_PARTITIONS = 10_000  # among the rows that a lake writes at once
_CALL = re.compile(r"(\w+)\s*\((.*)\)", re.DOTALL)
_QUOTED = re.compile(r"`((?:[^`]|``)+)`")


@dataclass(frozen=True, slots=True)
class Term:
    """One level of partitioning: a column's value, its year, month, day or hour in UTC, or its bucket."""

    column: str
    kind: Literal["identity", "year", "month", "day", "hour", "bucket"] = "identity"
    buckets: int = 0

    @classmethod
    def parse(cls, text: str) -> Term:
        """The inverse of `str`. Raises `ValueError` with the cause."""
        if not (call := _CALL.fullmatch(text.strip())):
            return cls(_column(text))
        kind: Any = call[1].lower()
        if kind in TIMES:
            return cls(_column(call[2]), kind)
        if kind != "bucket":
            raise ValueError("The functions here are year, month, day, hour and bucket")
        count, comma, column = call[2].partition(",")
        if not (comma and re.fullmatch(r"\s*[0-9]{1,9}\s*", count) and 1 <= int(count) <= MOST_PARTITIONS):
            raise ValueError(f"A bucket takes a number from 1 to {MOST_PARTITIONS}, and then a column")
        return cls(_column(column), "bucket", int(count))

    def __str__(self) -> str:
        plain = self.column == self.column.strip() and not re.search(r"[(),`]", self.column)
        name = self.column if plain else quoted(self.column)
        if self.kind == "identity":
            return name
        return f"bucket({self.buckets}, {name})" if self.kind == "bucket" else f"{self.kind}({name})"


@dataclass(frozen=True, slots=True)
class Transform:
    """`table` is a glob over `namespace.name` in the destination, or over the name if it has no dot."""

    table: str
    partition_by: tuple[Term, ...] = ()
    projection: str = ""
    filter: str = ""
    python: str = ""  # module:function
    folder: str = ""  # where that module may be, if it is not installed
    contract: tuple[Promise, ...] = ()
    mode: Mode | None = None  # the sink's if None

    def covers(self, table: TableId) -> bool:
        return covers(self.table, table)

    @property
    def computes(self) -> bool:
        """Whether rows must pass through Spark."""
        return bool(self.projection or self.filter or self.python)

    @property
    def reshapes(self) -> bool:
        return self.computes or bool(self.contract) or self.mode not in (None, "merge")


def covers(pattern: str, table: TableId) -> bool:
    return fnmatchcase(f"{table.namespace}.{table.name}" if "." in pattern else table.name, pattern)


def _column(text: str) -> str:
    if found := _QUOTED.fullmatch(text := text.strip()):
        return found[1].replace("``", "`")
    if not text:
        raise ValueError("The column's name is missing")
    if re.search(r"[(),`]", text):
        raise ValueError("A column's name that has a bracket or a comma needs backticks around it")
    return text
