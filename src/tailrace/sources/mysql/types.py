"""MySQL's column types as the model's. `docs/types.md` gives the rules."""

from __future__ import annotations

import re
from dataclasses import dataclass
from functools import lru_cache

from tailrace.model.errors import TailraceError
from tailrace.model.schema import Column
from tailrace.sources.mysql.charsets import canonical

INTEGERS = ("tinyint", "smallint", "mediumint", "int", "bigint")  # the narrowest first
TEXTS = ("char", "varchar", "tinytext", "text", "mediumtext", "longtext", "enum", "set")
BLOBS = ("binary", "varbinary", "tinyblob", "blob", "mediumblob", "longblob", "vector")
SPATIAL = (
    *("geometry", "point", "linestring", "polygon", "multipoint", "multilinestring", "multipolygon"),
    *("geometrycollection", "geomcollection"),
)
PRINTED = ("uuid", "inet4", "inet6")  # MariaDB's: stored as bytes, and given as text
_MODEL_TYPES = {
    **dict.fromkeys(("tinyint", "smallint", "mediumint", "int", "year"), "int32"),
    **dict.fromkeys(("bigint", "bit", "time"), "int64"),
    **dict.fromkeys((*TEXTS, *PRINTED, "json"), "string"),
    **dict.fromkeys((*BLOBS, *SPATIAL), "binary"),
    "float": "float32",
    "double": "float64",
    "date": "date",
    "datetime": "timestamp",
    "timestamp": "timestamptz",
}
_LABEL = re.compile(r"'((?:[^'\\]|''|\\.)*)'|x'([0-9a-fA-F]*)'", re.DOTALL)
_ESCAPES = {"0": "\0", "n": "\n", "r": "\r", "Z": "\x1a"}


class UnknownType(TailraceError):
    """A column type or character set that this version cannot read."""


class UnfitKey(TailraceError):
    """A key value that would be substituted, so that two rows might become one."""


class UnknownLabel(TailraceError):
    """An ENUM or SET value that the schema does not name."""


@dataclass(frozen=True, slots=True)
class SourceType:
    name: str  # such as `decimal`
    size: int = 0  # the first number in brackets: a length, a precision or fractional digits
    scale: int = 0
    unsigned: bool = False
    labels: tuple[str, ...] = ()
    compressed: bool = False
    old_format: bool = False  # a time as MariaDB 5.3 stored it


@lru_cache(maxsize=4096)
def parse_type(column_type: str) -> SourceType:
    """Understand the `COLUMN_TYPE` of `information_schema.COLUMNS`."""
    parts = re.match(r"(\w*)(?:\((\d+)(?:,\s*(\d+))?\))?", column_type)
    assert parts
    name = parts[1].lower()
    if name in ("enum", "set"):
        return SourceType(name, labels=tuple(_label(found) for found in _LABEL.finditer(column_type)))
    usual = {"decimal": 10, "bit": 1, "binary": 1, "char": 1}.get(name, 0)
    rest = column_type[parts.end() :].lower()
    size, scale = int(parts[2] or usual), int(parts[3] or 0)
    return SourceType(name, size, scale, "unsigned" in rest, (), "compressed" in rest, "mariadb-5.3" in rest)


def _label(found: re.Match[str]) -> str:
    if found[1] is None:
        return bytes.fromhex(found[2]).decode(errors="surrogateescape")
    return re.sub(r"''|\\(.)", lambda m: _ESCAPES.get(m[1], m[1]) if m[1] else "'", found[1], flags=re.DOTALL)


def make_column(name: str, column_type: str, charset: str | None, nullable: bool) -> Column:
    source = parse_type(column_type)
    details = (("charset", canonical(charset or "binary")),) if source.name in TEXTS else ()
    return Column(name, _model_type(name, source), column_type, nullable, details)


def _model_type(name: str, source: SourceType) -> str:
    if source.name == "decimal":
        return f"decimal({source.size},{source.scale})" if source.size <= 38 else "string"
    if (source.name == "bigint" and source.unsigned) or (source.name == "bit" and source.size == 64):
        return "decimal(20,0)"
    if source.name == "int" and source.unsigned:
        return "int64"
    if source.name not in _MODEL_TYPES:
        raise UnknownType(f"Column {name} has the unknown type {source.name}", "Leave its table out.")
    return _MODEL_TYPES[source.name]


def charset_of(column: Column) -> str:
    return dict(column.details).get("charset", "binary")


def quote(name: str) -> str:
    return "`" + name.replace("`", "``") + "`"


def select_expression(column: Column, value: str = "") -> str:
    """What to select so that the result's text has the whole value. MySQL prints a FLOAT to six digits."""
    value = value or quote(column.name)
    if parse_type(column.source_type).name in PRINTED:
        return f"CAST({value} AS BINARY)"
    return value + ("*1e0" if column.type in ("float32", "float64") else "")
