"""The destination's type for each column, and the one change made to values that it cannot hold."""

from __future__ import annotations

import re
from collections.abc import Callable

import pyarrow as pa
import pyarrow.compute as pc

from tailrace.model.errors import TailraceError
from tailrace.model.schema import Column, Schema

_PLAIN = {
    "boolean": "boolean",
    "int32": "integer",
    "int64": "bigint",
    "float32": "real",
    "float64": "double precision",
    "date": "date",
    "timestamp": "timestamp without time zone",
    "timestamptz": "timestamp with time zone",
    "string": "text",
    "binary": "bytea",
}
_SIZE = r"(\(\d+(,-?\d+)?\))?"
# Built-in types that read their own text back exactly. Of these, two values are equal only if their text is.
_DISTINCT = rf"uuid|macaddr8?|inet|cidr|pg_lsn|(character varying|bit varying){_SIZE}|(character|bit)\(\d+\)"
_DISTINCT += rf"|time{_SIZE} without time zone|(int[48]|date|ts|tstz)(multi)?range"
# These may call different texts equal, such as 1.0 and 1.00, or have no equality: not for a key.
_OTHERS = rf"jsonb?|jsonpath|numeric{_SIZE}|num(multi)?range|tsvector|time{_SIZE} with time zone"
_OTHERS += (
    rf"|interval( (year|month|day|hour|minute|second|to))*{_SIZE}|point|line|lseg|box|path|polygon|circle"
)

# In this order, so that what one step writes the next leaves alone.
_ESCAPES = (("␛", "␛␛"), ("␀", "␛␀"), ("\0", "␀"))


def sql_types(schema: Schema) -> dict[int, str]:
    """By column id."""
    return {column.id: _sql_type(column, column.id in schema.key) for column in schema.columns}


def _from_postgres(column: Column) -> bool:
    return ("dialect", "postgres") in column.details


def _sql_type(column: Column, key: bool) -> str:
    scalar = column.type.removeprefix("list<").removesuffix(">")
    if "<" in scalar:
        raise TailraceError(
            f"PostgreSQL cannot hold {column.name}, a list of lists", "Drop it with `columns`."
        )
    suffix = "" if scalar == column.type else "[]"
    if _from_postgres(column):
        spelling = column.source_type.removesuffix(suffix)
        natural = _DISTINCT if key else f"{_DISTINCT}|{_OTHERS}"
        if (scalar, spelling) == ("int32", "smallint") or (
            scalar == "string" and re.fullmatch(natural, spelling)
        ):
            return spelling + suffix
    return (_PLAIN.get(scalar) or scalar.replace("decimal", "numeric")) + suffix


def widens(old: str, new: str) -> bool:
    """Whether ALTER COLUMN TYPE needs no rewrite, which would show older snapshots an empty table."""
    before, after = (re.fullmatch(r"text|character varying(?:\((\d+)\))?", each) for each in (old, new))
    return bool(before and after and (not after[1] or (before[1] and int(before[1]) <= int(after[1]))))


def stored(values: pa.Array, column: Column) -> pa.Array:
    """Text cannot hold NUL. It becomes ␀, and ␛ is put before a real ␀ or ␛, so no two texts become one."""
    if column.type not in ("string", "list<string>") or _from_postgres(column):
        return values
    return map_elements(values, _escaped) if pa.types.is_list(values.type) else _escaped(values)


def map_elements(lists: pa.Array, function: Callable[[pa.Array], pa.Array]) -> pa.Array:
    lengths = pc.fill_null(pc.list_value_length(lists), 0)
    offsets = pa.concat_arrays([pa.array([0], pa.int32()), pc.cumulative_sum(lengths)])
    elements = function(lists.flatten())
    kind = pa.list_(pa.field("element", elements.type))
    return pa.ListArray.from_arrays(offsets, elements, kind, mask=lists.is_null())


def _escaped(texts: pa.Array) -> pa.Array:
    data = texts.buffers()[2]
    content = data.to_pybytes() if data else b""
    if b"\0" in content or b"\xe2\x90" in content:  # the start of both signs
        for old, new in _ESCAPES:
            texts = pc.replace_substring(texts, old, new)
    return texts
