"""Checks the table map that comes before a statement's rows against the schema that will read them."""

from __future__ import annotations

from dataclasses import dataclass, field

from tailrace.model.schema import Column, Schema
from tailrace.sources.mysql.charsets import CHARSETS, charset_of_collation
from tailrace.sources.mysql.types import PRINTED, SPATIAL, SourceType, charset_of, parse_type

_FLOAT, _DOUBLE, _DATE, _YEAR, _VARCHAR, _BIT = 4, 5, 10, 13, 15, 16
_VECTOR, _JSON, _DECIMAL, _ENUM, _SET, _BLOB, _STRING, _GEOMETRY = 242, 245, 246, 247, 248, 252, 254, 255
_INTEGERS = {"tinyint": (1, 1), "smallint": (2, 2), "mediumint": (9, 3), "int": (3, 4), "bigint": (8, 8)}
_TIMES = {"timestamp": 17, "datetime": 18, "time": 19}
_OLD_TIMES = {"timestamp": 7, "datetime": 12, "time": 11}
_COMPRESSED = {_BLOB: 140, _VARCHAR: 141}
_BLOB_SIZES = {"tiny": 1, "": 2, "medium": 3, "long": 4}

# How many bytes of metadata each type of column has.
META_SIZES = {
    **dict.fromkeys(
        (_FLOAT, _DOUBLE, _BLOB, _GEOMETRY, _JSON, _VECTOR, _COMPRESSED[_BLOB], *_TIMES.values()), 1
    ),
    **dict.fromkeys((_VARCHAR, _BIT, _DECIMAL, _STRING, _COMPRESSED[_VARCHAR]), 2),
}


class Undecodable(Exception):
    """Rows that are well formed, but do not tell what happened to their table."""


@dataclass(slots=True)
class TableMap:
    types: list[int]
    metadata: list[int]
    nullable: list[bool]
    unsigned: list[bool] = field(default_factory=list)  # of the numeric columns
    usual_collation: int = 0
    collations: dict[int, int] = field(default_factory=dict)  # by index among the character columns
    names: list[str] = field(default_factory=list)  # only with binlog_row_metadata=FULL


def hidden_hashes(schema: Schema) -> int:
    """How many columns the log has beyond the table's own: one for each of MariaDB's long unique keys."""
    return sum(int(dict(column.details).get("hashes", 0)) for column in schema.columns)


def field_sizes(table_map: TableMap, schema: Schema, mariadb: bool = False) -> list[int]:
    """For each column, the bytes of its value, of its fraction of a second, or of the length before it."""
    width = len(schema.columns)
    if len(table_map.types) < width or table_map.types[width:] != [_INTEGERS["bigint"][0]] * hidden_hashes(
        schema
    ):
        raise Undecodable(f"the log has rows of {len(table_map.types)} columns, not {width}")
    sizes = []
    for i, column in enumerate(schema.columns):
        kind, metadata, size = _expected(column)
        if (kind, metadata, column.nullable) != (
            table_map.types[i],
            table_map.metadata[i],
            table_map.nullable[i],
        ):
            raise Undecodable(f"the log has rows where column {column.name} is not {column.source_type}")
        sizes.append(size)
    if table_map.names and table_map.names[:width] != [c.name for c in schema.columns]:
        raise Undecodable("the log has rows whose columns have other names")
    _check_signs(table_map, [parse_type(c.source_type) for c in schema.columns])
    _check_charsets(table_map, schema, mariadb)
    return sizes


def _expected(column: Column) -> tuple[int, int, int]:
    source = parse_type(column.source_type)
    name, size = source.name, source.size
    width = size * CHARSETS.get(charset_of(column), ("", 1))[1]
    if name in _INTEGERS:
        return _INTEGERS[name][0], 0, _INTEGERS[name][1]
    if source.old_format:
        return _OLD_TIMES[name], 0, 0
    if name in PRINTED:
        return _STRING, _STRING | (4 if name == "inet4" else 16) << 8, 1
    if source.compressed and name.startswith("var"):  # a byte more, for the method
        return _COMPRESSED[_VARCHAR], width + 1, 1 + (width + 1 > 255)
    if source.compressed:
        return _COMPRESSED[_BLOB], _BLOB_SIZES[name[:-4]], _BLOB_SIZES[name[:-4]]
    if name in _TIMES:
        return _TIMES[name], size, (size + 1) // 2
    if name in ("char", "binary"):  # the length's two high bits are folded into the type
        return _STRING, (_STRING ^ (width & 0x300) >> 4) | (width & 0xFF) << 8, 1 + (width > 255)
    if name in ("varchar", "varbinary"):
        return _VARCHAR, width, 1 + (width > 255)
    if name in ("enum", "set"):
        count = len(source.labels)
        size = 1 + (count > 255) if name == "enum" else 8 if count > 32 else (count + 7) // 8
        return _STRING, (_ENUM if name == "enum" else _SET) | size << 8, size
    if name.endswith(("text", "blob")):
        return _BLOB, _BLOB_SIZES[name[:-4]], _BLOB_SIZES[name[:-4]]
    if name in SPATIAL:
        return _GEOMETRY, 4, 4
    return {
        "float": (_FLOAT, 4, 4),
        "double": (_DOUBLE, 8, 8),
        "decimal": (_DECIMAL, size | source.scale << 8, 0),
        "bit": (_BIT, size % 8 | size // 8 << 8, (size + 7) // 8),
        "date": (_DATE, 0, 3),
        "year": (_YEAR, 0, 1),
        "json": (_JSON, 4, 4),
        "vector": (_VECTOR, 4, 4),
    }[name]


def _check_signs(table_map: TableMap, sources: list[SourceType]) -> None:
    numeric = {*_INTEGERS, "float", "double", "decimal"}
    for names in (numeric | {"year"}, numeric):  # versions differ on whether YEAR has a bit
        signs = zip((s for s in sources if s.name in names), table_map.unsigned, strict=False)
        if all(source.name == "year" or source.unsigned == unsigned for source, unsigned in signs):
            return
    raise Undecodable("the log has rows where a column has another signedness")


def _check_charsets(table_map: TableMap, schema: Schema, mariadb: bool) -> None:
    kinds = {_STRING, _VARCHAR, _BLOB, _VECTOR, *_COMPRESSED.values(), *[_GEOMETRY] * mariadb}
    columns = [
        column
        for column, kind in zip(schema.columns, table_map.types, strict=False)
        if kind in kinds and not parse_type(column.source_type).labels
    ]
    for index, column in enumerate(columns):
        logged = charset_of_collation(table_map.collations.get(index, table_map.usual_collation))
        if logged not in (None, charset_of(column)):
            raise Undecodable(f"the log has rows where column {column.name} is in {logged}")
