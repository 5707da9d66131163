"""Asking a source what it has."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from itertools import groupby
from typing import Any, Protocol, cast

from tailrace.model.schema import Schema, TableId
from tailrace.model.source import Source


class _Queried(Protocol):
    def query(self, sql: str, *values: object) -> list[tuple[Any, ...]]: ...


def query(source: Source, sql: str, *values: object) -> list[tuple[Any, ...]]:
    """Of a MySQL or PostgreSQL source."""
    return cast(_Queried, source).query(sql, *values)


def schemas(source: Source, tables: Sequence[TableId]) -> Iterator[tuple[TableId, Schema]]:
    for _, own in groupby(sorted(tables), lambda table: table.database):
        yield from sorted(source.schemas(list(own)).items())
