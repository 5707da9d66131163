"""The connector for PostgreSQL."""

from __future__ import annotations

import re
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats import _avro, _json
from tailrace.formats._parts import Joined, Taken, render
from tailrace.formats.debezium import _values, mappings
from tailrace.formats.debezium.connect import (
    BOOLEAN,
    BYTES,
    DOUBLE,
    INT16,
    INT32,
    INT64,
    STRING,
    Type,
    array,
    logical,
)
from tailrace.formats.debezium.connector import Connector, given
from tailrace.formats.debezium.mappings import GEOGRAPHY, GEOMETRY, POINT, Mapping, sizes
from tailrace.formats.debezium.syntax import Slot
from tailrace.formats.events import Numbers
from tailrace.model.schema import Column, TableId
from tailrace.model.stream import Stretch
from tailrace.model.style import Style

_SMALLINT, _MONEY, _TIME, _BIT, _VARBIT, _NUMERIC = 21, 790, 1083, 1560, 1562, 1700
_FIRST_USER_OID = 16384
_ANY_LENGTH = 2**31 - 1
_NUMBER = r"(-?\d+(\.\d+)?(e[-+]?\d+)?|-?Infinity|NaN)"
_NUMBERS = rf"^[(\[]{_NUMBER}(,{_NUMBER})*[)\]]$"
_HAS_SRID = 0x20000000  # in the type of extended well-known binary


class Postgres(Connector):
    name = "postgresql"
    fields: ClassVar[dict[str, Type]] = {
        "schema": STRING,
        "table": STRING,
        **dict.fromkeys(("txId", "lsn", "xmin"), INT64.or_null),
        "origin": STRING.or_null,
        "origin_lsn": INT64.or_null,
    }

    def origin(self, table: TableId) -> dict[str, Any]:
        slots = {name: Slot(name) for name in ("sequence", "txId", "lsn")}
        return {"db": table.database, "schema": table.schema, "table": table.name, **slots}

    def by_transaction(self, stretch: Stretch) -> dict[str, pa.Array]:
        own = {"txId": given(stretch, "xid", pa.int64()), "lsn": given(stretch, "lsn", pa.int64())}
        return super().by_transaction(stretch) | own

    def by_image(self, stretch: Stretch, transactions: Numbers, places: pa.Array) -> dict[str, pa.Array]:
        commits, rows = given(stretch, "lsn", pa.int64()), np.arange(len(places))
        if commits.null_count:
            rows[commits.is_null().to_numpy(zero_copy_only=False)[transactions]] = -1
        pair = Joined([b'["', Taken(_json.Cells(commits), transactions), b'","', _json.Cells(places), b'"]'])
        return {"sequence": render(pair, rows).view(pa.large_string())}

    def mapping(self, column: Column, style: Style) -> Mapping:
        if pa.types.is_list(column.arrow):
            return mappings.listed(_scalar(column, column.arrow.value_type, style))
        if column.source_type.endswith("[]"):  # an array that the journal has as text
            return Mapping(STRING)
        return _scalar(column, column.arrow, style)

    def collection(self, table: TableId) -> str:
        return f"{table.schema}.{table.name}"


def _scalar(column: Column, kind: pa.DataType, style: Style) -> Mapping:
    base, numbers = int(dict(column.details).get("base", 0)), sizes(column.source_type)
    digits = [*numbers, 6][0]
    if kind != pa.string():
        if base == _MONEY:
            return mappings.decimal(style.decimals, None, kind.scale)
        return Mapping(INT16) if base == _SMALLINT else mappings.plain(kind, style, digits)
    if base == _NUMERIC:
        if not numbers:
            return mappings.decimal(style.decimals, None, None)
        precision, scale = [*numbers, 0][:2]  # the scale may be negative, or above the precision
        return mappings.decimal(style.decimals, max(precision - min(scale, 0), scale), max(scale, 0))
    if base == _TIME and digits <= 3:
        return Mapping(logical(INT32, "time.Time"), lambda texts: mappings.millis(_values.times(texts)))
    if base in (_BIT, _VARBIT):
        if numbers == [1]:
            return Mapping(BOOLEAN, lambda texts: pc.equal(texts, "1"))
        return Mapping(logical(BYTES, "data.Bits", length=[*numbers, _ANY_LENGTH][0]), _values.bit_strings)
    if base >= _FIRST_USER_OID:  # an extension's types have no fixed numbers
        return _EXTENSIONS.get(re.sub(r"[(\[].*", "", column.source_type).rpartition(".")[2], Mapping(STRING))
    return _BUILT_IN.get(base, Mapping(STRING))


def _numbers(kind: pa.DataType, texts: pa.Array) -> pa.Array:
    """From numbers between commas and brackets."""
    mappings.refuse(pc.invert(pc.match_substring_regex(texts, _NUMBERS)))
    parts = pc.split_pattern(pc.ascii_trim(texts, "()[]"), ",")
    return mappings.each_item(lambda items: items.cast(kind), parts, nullable=False)


def _points(texts: pa.Array) -> pa.Array:
    pairs = _numbers(pa.float64(), texts)
    x, y = (pc.list_element(pairs, i).fill_null(0) for i in range(2))
    # Avro's doubles are little-endian, as this well-known binary says that its own are.
    wkb = render(Joined([b"\1\1\0\0\0", _avro.Cells(x, False), _avro.Cells(y, False)]), np.arange(len(x)))
    return mappings.structs(POINT, texts, x, y, wkb, pa.nulls(len(x), pa.int32()))


def _shapes(texts: pa.Array) -> pa.Array:
    wkb = _values.unhexed(texts)
    flags, srids = (_values.numbers_at(wkb, start, pa.int32()) for start in (1, 5))
    srids = pc.if_else(pc.bit_wise_and(flags, _HAS_SRID).cast(pa.bool_()), srids, None)
    return mappings.structs(GEOMETRY, texts, wkb, srids)


_BUILT_IN = {
    114: mappings.JSON,
    142: Mapping(logical(STRING, "data.Xml")),
    600: Mapping(POINT, _points),
    _TIME: Mapping(mappings.MICRO_TIME, _values.times),
    1186: Mapping(
        logical(INT64, "time.MicroDuration"), _values.intervals, "an interval of over 292,000 years"
    ),
    1266: Mapping(logical(STRING, "time.ZonedTime"), _values.zoned_times),
    2950: Mapping(logical(STRING, "data.Uuid")),
    3614: Mapping(logical(STRING, "data.Tsvector")),
    3802: mappings.JSON,
}
_EXTENSIONS = {
    "geography": Mapping(GEOGRAPHY, _shapes),
    "geometry": Mapping(GEOMETRY, _shapes),
    "halfvec": Mapping(mappings.FLOAT_VECTOR, partial(_numbers, pa.float32())),
    "hstore": Mapping(mappings.JSON.type, _values.hstores),
    "ltree": Mapping(logical(STRING, "data.Ltree")),
    "vector": Mapping(logical(array(DOUBLE), "data.DoubleVector"), partial(_numbers, pa.float64())),
}
