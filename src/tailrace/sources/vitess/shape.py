"""One schema for a table that lies on many shards, which may disagree while a change rolls out.

Shards have no common order, so a key is right only if all its changes come from one shard. The primary
vindex's columns decide a row's shard, so they join the key; without a vindex, the shard's name does.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import TypeAlias

from tailrace.model.schema import Column, Schema
from tailrace.sources.mysql.types import parse_type
from tailrace.sources.native.batches import TableBuilder
from tailrace.sources.vitess.rows import RowReader

Layout: TypeAlias = tuple[Column, ...]  # one shard's columns, with no ids

SHARD = Column("_shard", "string", "varchar(255)", nullable=False, details=(("shard", "name"),))

_INTEGERS = ("int32", "int64", "decimal(20,0)")


@dataclass(frozen=True, slots=True)
class Shape:
    layouts: Mapping[str, Layout]  # of the shards that have the table
    keys: Mapping[str, tuple[str, ...]]
    placed_by: tuple[str, ...] | None  # the primary vindex's columns; None if only the shard tells

    @property
    def by_shard(self) -> bool:
        return self.placed_by is None and all(self.keys.values())

    def schema(self, previous: Schema | None) -> Schema:
        """Every shard's columns, each with the widest type that it has."""
        columns: dict[str, Column] = {}
        layouts = sorted(dict.fromkeys(self.layouts.values()), key=len, reverse=True)
        for layout in layouts:
            for column in layout:
                if not _fits(column, known := columns.setdefault(column.name, column)) and _fits(
                    known, column
                ):
                    columns[column.name] = column
        for layout in layouts if len(layouts) > 1 else ():
            for name in columns.keys() - {column.name for column in layout if not column.nullable}:
                columns[name] = replace(columns[name], nullable=True)
        key = [name for names in self.keys.values() for name in names] if all(self.keys.values()) else []
        if self.by_shard:
            name = SHARD.name
            while name in map(str.lower, columns):
                name = f"_{name}"
            columns[name] = replace(SHARD, name=name)
            key.append(name)
        elif key:
            placed_by = {name.lower() for name in self.placed_by or ()}
            key += [name for name in columns if name.lower() in placed_by]
        return Schema.of(list(columns.values()), list(dict.fromkeys(key)), previous)

    def misfit(self, schema: Schema) -> str:
        """Why some shard's rows cannot be given `schema`, if they cannot."""
        return next(
            filter(None, (misfit(layout, schema, shard) for shard, layout in self.layouts.items())), ""
        )


def is_shard(column: Column) -> bool:
    return column.details == SHARD.details


def layout_of(schema: Schema) -> Layout:
    return tuple(replace(column, id=0) for column in schema.columns if not is_shard(column))


def misfit(layout: Layout, schema: Schema, shard: str) -> str:
    """Columns that `schema` lacks do not count: they are being dropped."""
    wanted = {column.name: column for column in schema.columns}
    for column in layout:
        if (other := wanted.get(column.name)) and not _fits(column, other):
            here, elsewhere = column.source_type, other.source_type
            return f"column {column.name} is {here} on shard {shard} and {elsewhere} elsewhere"
    return ""


def _fits(column: Column, into: Column) -> bool:
    if column.type == into.type:
        return not is_shard(into)
    mine, theirs = parse_type(column.source_type), parse_type(into.source_type)
    if mine.name == theirs.name == "decimal":
        return into.type != "string" and mine.scale == theirs.scale and mine.size <= theirs.size
    if mine.name.endswith("int") and theirs.name.endswith("int") and {column.type, into.type} <= {*_INTEGERS}:
        return _INTEGERS.index(column.type) < _INTEGERS.index(into.type)
    return False


def row_reader(builder: TableBuilder, layout: Sequence[Column], shard: str, *, from_log: bool) -> RowReader:
    schema = builder.schema
    unfilled = {column.name: index for index, column in enumerate(schema.columns)}
    # Vitess takes labels from the catalog, whatever the column's character set.
    columns = (replace(c, details=(("charset", "utf8mb4"),)) if has_labels(c) else c for c in layout)
    cells = [(column, unfilled.pop(column.name, None)) for column in columns]
    constants = [(i, shard.encode() if is_shard(schema.columns[i]) else None) for i in unfilled.values()]
    return RowReader(builder, cells, constants, from_log)


def has_labels(column: Column) -> bool:
    return parse_type(column.source_type).name in ("enum", "set")
