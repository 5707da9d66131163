"""How a column becomes a field: the mappings that several connectors have."""

from __future__ import annotations

import re
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats.debezium import _values
from tailrace.formats.debezium._values import Unfit
from tailrace.formats.debezium.connect import (
    BOOLEAN,
    BYTES,
    DECIMAL,
    DOUBLE,
    FLOAT,
    INT32,
    INT64,
    PRECISION,
    STRING,
    Type,
    array,
    logical,
    struct,
)
from tailrace.model.style import Style

Convert = Callable[[pa.Array], pa.Array]


@dataclass(frozen=True, slots=True)
class Mapping:
    type: Type
    convert: Convert | None = None
    # If that raises `Unfit`: what the value is, and what to do.
    unfit: str = "a value that is not of its type"
    remedy: str = "Use the flat format, which has every value as it is."


DATE = Mapping(logical(INT32, "time.Date"), lambda dates: dates.view(pa.int32()))
JSON = Mapping(logical(STRING, "data.Json"))
MICRO_TIME = logical(INT64, "time.MicroTime")

_SHAPE = struct("", 0, wkb=BYTES, srid=INT32.or_null).or_null
GEOMETRY = replace(logical(_SHAPE, "data.geometry.Geometry"), doc="Geometry")
GEOGRAPHY = replace(logical(_SHAPE, "data.geometry.Geography"), doc="Geography")
POINT = replace(
    struct("io.debezium.data.geometry.Point", 1, x=DOUBLE, y=DOUBLE, wkb=BYTES.or_null, srid=INT32.or_null),
    doc="Geometry (POINT)",
)
FLOAT_VECTOR = logical(array(FLOAT), "data.FloatVector")

_VARIABLE = replace(
    struct("io.debezium.data.VariableScaleDecimal", 1, scale=INT32, value=BYTES),
    doc="Variable scaled decimal",
)
_PLAIN = {
    pa.bool_(): BOOLEAN,
    pa.int32(): INT32,
    pa.int64(): INT64,
    pa.float32(): FLOAT,
    pa.float64(): DOUBLE,
    pa.string(): STRING,
    pa.binary(): BYTES,
}
_SPECIAL = {"NaN": "NAN", "Infinity": "POSITIVE_INFINITY", "-Infinity": "NEGATIVE_INFINITY"}


def sizes(source_type: str) -> list[int]:
    """The numbers in a type's brackets."""
    found = re.match(r"[\w ]*\(([-\d, ]+)\)", source_type)
    return [int(number) for number in re.findall(r"-?\d+", found[1])] if found else []


def plain(kind: pa.DataType, style: Style, digits: int = 6) -> Mapping:
    """By the journal's type alone. `digits` are those of a timestamp's fraction."""
    if pa.types.is_list(kind):
        return listed(plain(kind.value_type, style, digits))
    if pa.types.is_decimal(kind):
        return decimal(style.decimals, kind.precision, kind.scale)
    if not pa.types.is_timestamp(kind):
        return DATE if kind == pa.date32() else Mapping(_PLAIN[kind])
    if kind.tz:
        return Mapping(logical(STRING, "time.ZonedTimestamp"), partial(_values.instants, digits=digits))
    if digits > 3:
        return Mapping(logical(INT64, "time.MicroTimestamp"), lambda times: times.view(pa.int64()))
    return Mapping(logical(INT64, "time.Timestamp"), lambda times: millis(times.view(pa.int64())))


def decimal(mode: str, precision: int | None, scale: int | None) -> Mapping:
    """For decimals, and for numbers that the journal has as text. With no `scale`, each has its own."""
    if mode == "string":
        return Mapping(STRING, _spelled)
    if mode == "double":
        return Mapping(DOUBLE, lambda numbers: _text(numbers).cast(pa.float64()))  # rounds only once
    problem = ("NaN or an infinity, which a Decimal cannot hold", "Set 'decimals: string'.")
    if scale is None:
        return Mapping(_VARIABLE, _variable, *problem)
    parameters = (("scale", str(scale)), *[(PRECISION, str(precision))] * bool(precision))
    return Mapping(Type("bytes", DECIMAL, 1, parameters=parameters), partial(_unscaled, scale), *problem)


def listed(items: Mapping) -> Mapping:
    convert = items.convert and partial(each_item, items.convert)
    return replace(items, type=array(items.type.or_null), convert=convert)


def each_item(convert: Convert, lists: pa.Array, nullable: bool = True) -> pa.Array:
    offsets = np.append(0, pc.list_value_length(lists).fill_null(0).to_numpy().cumsum())
    try:
        items = convert(lists.flatten())
    except Unfit as unfit:
        raise Unfit(int(np.searchsorted(offsets, unfit.row, "right")) - 1) from None
    kind = pa.list_(pa.field("item", items.type, nullable))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), items, kind, mask=lists.is_null())


def structs(of: Type, like: pa.Array, *members: pa.Array) -> pa.Array:
    """NULL where `like` is."""
    fields = [
        pa.field(name, member.type, field.optional)
        for (name, field), member in zip(of.fields, members, strict=True)
    ]
    return pa.StructArray.from_arrays(members, fields=fields, mask=like.is_null())


def refuse(wrong: pa.Array) -> None:
    if wrong.true_count:
        raise Unfit(pc.index(wrong, True).as_py())


def millis(micros: pa.Array) -> pa.Array:
    return pc.divide(micros, _THOUSAND)


_THOUSAND = pa.scalar(1000)


def _text(numbers: pa.Array) -> pa.Array:
    return _values.decimal_text(numbers) if pa.types.is_decimal(numbers.type) else numbers


def _spelled(numbers: pa.Array) -> pa.Array:
    if pa.types.is_decimal(numbers.type):
        return _values.decimal_text(numbers)
    return pc.coalesce(pc.take(list(_SPECIAL.values()), pc.index_in(numbers, pa.array(_SPECIAL))), numbers)


def _unscaled(scale: int, numbers: pa.Array) -> pa.Array:
    if pa.types.is_decimal(numbers.type):
        return _values.unscaled(numbers)
    return _values.unscaled_text(numbers, scale)


def _variable(texts: pa.Array) -> pa.Array:
    return structs(_VARIABLE, texts, _values.least_scale(texts), _values.unscaled_text(texts))
