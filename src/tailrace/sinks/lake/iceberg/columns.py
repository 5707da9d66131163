"""A table's columns: Iceberg's schema, how it follows the source's, and its binary bounds."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from itertools import count
from typing import Any

from pyiceberg import types
from pyiceberg.conversions import from_bytes, to_bytes
from pyiceberg.schema import Schema as IcebergSchema
from pyiceberg.table.metadata import TableMetadata

from tailrace.model.schema import Column, Schema
from tailrace.sinks.lake.parquet import shortened
from tailrace.sinks.lake.table import Field, Layout, Stats, schema_from_text, schema_text

_SCHEMA, _IDS = "tailrace.schema", "tailrace.field-ids"
_TYPES: dict[str, types.PrimitiveType] = {
    "boolean": types.BooleanType(),
    "int32": types.IntegerType(),
    "int64": types.LongType(),
    "float32": types.FloatType(),
    "float64": types.DoubleType(),
    "date": types.DateType(),
    "timestamp": types.TimestampType(),
    "timestamptz": types.TimestamptzType(),
    "string": types.StringType(),
    "binary": types.BinaryType(),
}


def _primitive(name: str) -> types.PrimitiveType:
    return _TYPES.get(name) or types.DecimalType(*map(int, re.findall(r"\d+", name)))


def _type(name: str, ids: Sequence[int]) -> types.IcebergType:
    if name.startswith("list<"):
        return types.ListType(ids[0], _type(name[5:-1], ids[1:]), element_required=False)
    return _primitive(name)


class Columns:
    def __init__(self, metadata: TableMetadata | None) -> None:
        properties = metadata.properties if metadata else {}
        self._last_id = metadata.last_column_id if metadata else 0
        self._fields = {field.field_id: field for field in metadata.schema().fields} if metadata else {}
        self.schema = schema_from_text(properties[_SCHEMA]) if _SCHEMA in properties else None
        # The field ids of each column that is still there with the type that we gave it.
        self._intact: dict[tuple[int, str], tuple[int, ...]] = {}
        self._renamed = False
        if self.schema:
            for column, ids in zip(self.schema.columns, json.loads(properties[_IDS]), strict=True):
                field = self._fields.get(ids[0])
                if field and not field.required and field.field_type == _type(column.type, ids[1:]):
                    self._intact[column.id, column.type] = tuple(ids)
                    self._renamed |= field.name != column.name

    def altered(self) -> bool:
        assert self.schema
        return self._renamed or not len(self._fields) == len(self._intact) == len(self.schema.columns)

    def stored_layout(self) -> Layout:
        assert self.schema
        fields = (Field(c, c.name, self._intact.get((c.id, c.type), ())) for c in self.schema.columns)
        return Layout(self.schema, tuple(fields), by_id=True)

    def layout(self, schema: Schema) -> Layout:
        """New columns are numbered as a catalog would: all of them first, then their list elements."""
        fresh = count(self._last_id + 1)
        tops = {c.id: next(fresh) for c in schema.columns if (c.id, c.type) not in self._intact}

        def ids(column: Column) -> tuple[int, ...]:
            if column.id not in tops:
                return self._intact[column.id, column.type]
            return tops[column.id], *(next(fresh) for _ in range(column.type.count("list<")))

        return Layout(schema, tuple(Field(c, c.name, ids(c)) for c in schema.columns), by_id=True)

    def describe(self, layout: Layout, schema_id: int) -> IcebergSchema:
        """Others' comments on columns are kept. Identifier fields must be required, so there are none."""

        def fields() -> Iterator[types.NestedField]:
            for field in layout.fields:
                old = self._fields.get(field.ids[0])
                kind = _type(field.column.type, field.ids[1:])
                yield types.NestedField(
                    field.ids[0], field.name, kind, required=False, doc=old.doc if old else None
                )

        return IcebergSchema(*fields(), schema_id=schema_id)


def properties_of(layout: Layout) -> dict[str, str]:
    return {_SCHEMA: schema_text(layout.schema), _IDS: json.dumps([field.ids for field in layout.fields])}


def encode_bounds(stats: Stats, kind: str) -> tuple[bytes, bytes] | None:
    if stats.lower is None:
        return None
    if isinstance(stats.lower, bytes):
        return shortened(stats, text=kind == "string")
    return to_bytes(_primitive(kind), stats.lower), to_bytes(_primitive(kind), stats.upper)


def decode_bound(data: bytes | None, kind: str) -> Any:
    return data if data is None or kind in ("string", "binary") else from_bytes(_primitive(kind), data)
