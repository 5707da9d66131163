"""Whether a table's old rows are still right after an ALTER, so that it need not be read.

The statement only says which column became which. The catalog must then bear it out, name for name.
"""

from __future__ import annotations

from collections.abc import Callable, Mapping
from dataclasses import replace

import pyarrow as pa

from tailrace.model.schema import Column, Schema
from tailrace.sources.mysql.catalog import Definition
from tailrace.sources.mysql.statements import ColumnChanges
from tailrace.sources.mysql.types import INTEGERS, SourceType, charset_of, parse_type

_CAPACITIES = {"tiny": 2**8 - 1, "": 2**16 - 1, "medium": 2**24 - 1, "long": 2**32 - 1}
_ZEROED = (*INTEGERS, "decimal", "float", "double", "bit", "year")


def carried_over(
    before: Schema, after: Definition, changes: ColumnChanges, default: Callable[[Column], pa.Scalar | None]
) -> Schema | None:
    """The new schema, under which old rows read as the table now has them. None if there is none."""
    old = {column.name.lower(): column for column in before.columns}
    if not {*changes.dropped, *changes.renamed} <= old.keys():
        return None
    heirs = [(changes.renamed.get(name, name), c) for name, c in old.items() if name not in changes.dropped]
    if sorted([*(name for name, _ in heirs), *changes.added]) != sorted(
        c.name.lower() for c in after.columns
    ):
        return None
    origins = dict(heirs)
    if not all(_keeps_values(origins[n], c) for c in after.columns if (n := c.name.lower()) in origins):
        return None
    ids = {name: column.id for name, column in heirs}
    columns = [replace(column, id=ids.get(column.name.lower(), 0)) for column in after.columns]
    names = {column.id: column.name for column in columns}
    key = after.key(tuple(names.get(i, "") for i in before.key))
    schema = Schema.of(columns, key, replace(before, columns=()))
    if schema.key != before.key:
        return None
    for column in (c for c in schema.columns if c.id > before.last_id):
        if column.name in after.computed:
            return None
        value = default(column) if column.name in after.defaulted else _implicit_default(column)
        if value is None:
            return None
        schema = schema.with_initial(column, value)
    return schema


def renamed(schema: Schema, renames: Mapping[str, str], lost: Mapping[str, Column]) -> Schema:
    """For a table that is to be repaired: give renamed columns the ids of those `lost`, by lower-case name.

    The repair compares every value, so a wrong guess costs only a larger difference.
    """
    taken = {column.id for column in schema.columns}
    origins = {new: lost[old] for old, new in renames.items() if old in lost and lost[old].id not in taken}
    ids = {
        column.id: origin.id
        for column in schema.columns
        if (origin := origins.get(column.name.lower())) and origin.type == column.type
    }
    return replace(
        schema,
        columns=tuple(replace(column, id=ids.get(column.id, column.id)) for column in schema.columns),
        key=tuple(ids.get(i, i) for i in schema.key),
        initial=tuple(pair for pair in schema.initial if pair[0] not in ids),
    )


def _implicit_default(column: Column) -> pa.Scalar | None:
    name = parse_type(column.source_type).name
    if column.nullable:
        return pa.scalar(None, column.arrow)
    if name in _ZEROED and column.type != "string":
        return pa.scalar("0").cast(column.arrow)
    if name in ("char", "varchar", "varbinary") or name.endswith(("text", "blob")):
        return pa.scalar("").cast(column.arrow)
    return None


def _keeps_values(old: Column, new: Column) -> bool:
    if old.type != new.type or charset_of(old) != charset_of(new) or (old.nullable and not new.nullable):
        return False
    was, now = parse_type(old.source_type), parse_type(new.source_type)
    if was == now:
        return True
    if was.name in INTEGERS and now.name in INTEGERS:
        wider = INTEGERS.index(now.name) - INTEGERS.index(was.name)
        return wider >= (was.unsigned != now.unsigned) and was.unsigned >= now.unsigned
    if was.name == now.name and was.name in ("enum", "set"):
        return now.labels[: len(was.labels)] == was.labels
    if was.name == now.name and was.name in ("char", "varchar", "varbinary", "datetime", "timestamp", "time"):
        return now.size >= was.size
    return now.name.endswith(("text", "blob")) and 0 < _most_bytes(was) <= _most_bytes(now)


def _most_bytes(source: SourceType) -> int:
    if source.name.endswith(("text", "blob")):
        return _CAPACITIES[source.name[:-4]]
    return {"varchar": 4, "varbinary": 1}.get(source.name, 0) * source.size
