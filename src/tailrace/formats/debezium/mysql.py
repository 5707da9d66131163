"""The connectors for MySQL and MariaDB."""

from __future__ import annotations

import re
from dataclasses import replace
from functools import partial
from typing import Any, ClassVar

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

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
    logical,
)
from tailrace.formats.debezium.connector import Connector, given
from tailrace.formats.debezium.mappings import GEOMETRY, POINT, Convert, Mapping, sizes
from tailrace.formats.debezium.syntax import Slot
from tailrace.formats.events import Numbers
from tailrace.model.schema import Column, TableId
from tailrace.model.stream import Stretch
from tailrace.model.style import Style

_SPATIAL = re.compile(r"multi(point|linestring|polygon)|linestring|polygon|geom(etry)?(collection)?")
_LABEL = re.compile(r"'(?:[^'\\]|''|\\.)*'", re.DOTALL)
_ESCAPES = {"''": "'", "\\0": "\0", "\\n": "\n", "\\r": "\r", "\\Z": "\x1a"}
_JDBC = {
    "bit": -7,
    "bigint": -5,
    "varbinary": -3,
    "binary": -2,
    "decimal": 3,
    "float": 6,
    "double": 8,
    "date": 91,
    "time": 92,
    "datetime": 93,
    "timestamp": 2014,
    **dict.fromkeys(("char", "enum", "set"), 1),
    **dict.fromkeys(("int", "mediumint", "year"), 4),
    **dict.fromkeys(("tinyint", "smallint"), 5),
    **dict.fromkeys(("varchar", "tinytext", "text", "mediumtext", "longtext"), 12),
    **dict.fromkeys(("tinyblob", "blob", "mediumblob", "longblob"), 2004),
}
_JDBC_OTHER = 1111
_LARGEST_LONG = pa.scalar(2**63 - 1, pa.decimal128(20))


class MySql(Connector):
    name = "mysql"
    fields: ClassVar[dict[str, Type]] = {
        "table": STRING.or_null,
        "server_id": INT64,
        "gtid": STRING.or_null,
        "file": STRING,
        "pos": INT64,
        "row": INT32,
        "thread": INT64.or_null,
        "query": STRING.or_null,
    }
    announces = True
    unsigned_bigints = "long"

    def origin(self, table: TableId) -> dict[str, Any]:
        slots = {name: Slot(name) for name in ("server_id", "gtid", "file", "pos", "row", "thread")}
        return {"db": table.database, "table": table.name, **slots}

    def by_transaction(self, stretch: Stretch) -> dict[str, pa.Array]:
        ids, files = given(stretch, "id", pa.string()), given(stretch, "file", pa.string(), "")
        positions = given(stretch, "pos", pa.int64(), 0)
        digits, gtids = positions.cast(pa.string()), ids
        unnumbered = pc.equal(ids, pc.binary_join_element_wise(files, digits, _COLON))
        if unnumbered.true_count:
            gtids = pc.if_else(unnumbered, _NO_TEXT, ids)
            ids = pc.if_else(unnumbered, pc.binary_join_element_wise(_FILE, files, _POS, digits, _EMPTY), ids)
        return {
            "id": ids,
            "gtid": gtids,
            "file": files,
            "pos": positions,
            "server_id": given(stretch, "server_id", pa.int64(), 0),
            "thread": given(stretch, "thread", pa.int64()),
        }

    def by_image(self, stretch: Stretch, transactions: Numbers, places: pa.Array) -> dict[str, pa.Array]:
        logged = "pos" in stretch.transactions.schema.names
        return {"row": places if logged else pa.array(np.zeros_like(transactions))}

    def mapping(self, column: Column, style: Style) -> Mapping:
        name, numbers = type_name(column), sizes(column.source_type)
        unsigned = "unsigned" in column.source_type
        if name == "tinyint" or (name == "smallint" and not unsigned):
            return Mapping(INT16)
        if name == "bigint" and unsigned:
            return _unsigned_bigint(style.unsigned_bigints or self.unsigned_bigints, style)
        if name == "bit":
            return _bits(*numbers)
        if name == "float" and len(numbers) == 2:
            return Mapping(DOUBLE, lambda floats: floats.cast(pa.float64()))
        if name == "decimal" and column.type == "string":
            return mappings.decimal(style.decimals, numbers[0], [*numbers, 0][1])
        if name in ("enum", "set"):
            allowed = ",".join(
                _label(quoted).replace(",", "\\,") for quoted in _LABEL.findall(column.source_type)
            )
            return Mapping(
                logical(STRING, "data.Enum" if name == "enum" else "data.EnumSet", allowed=allowed)
            )
        if _SPATIAL.fullmatch(name):
            return Mapping(
                GEOMETRY, lambda shapes: mappings.structs(GEOMETRY, shapes, *_wkb_and_srid(shapes))
            )
        mapping = _NAMED.get(name) or mappings.plain(column.arrow, style, [*numbers, 0][0])
        if name in ("date", "datetime", "timestamp") and not column.nullable and mapping.convert:
            return replace(mapping, convert=partial(_or_epoch, mapping.convert))
        return mapping

    def describe(self, column: Column) -> dict[str, Any]:
        name, labels = type_name(column), _LABEL.findall(column.source_type)
        flags = re.findall(r" (?:unsigned|zerofill)", _LABEL.sub("", column.source_type))
        spelled = "".join([name, *flags]).upper()
        length, scale, *_ = *sizes(column.source_type), None, None
        return {
            "jdbcType": _JDBC.get(name, _JDBC_OTHER),
            "typeName": spelled,
            "typeExpression": spelled,
            "charsetName": dict(column.details).get("charset"),
            "length": {"enum": 1, "set": 2 * len(labels) - 1}.get(name, length),
            "scale": scale,
            "enumValues": labels or None,
        }


class MariaDb(MySql):
    name = "mariadb"

    def by_transaction(self, stretch: Stretch) -> dict[str, pa.Array]:
        return super().by_transaction(stretch) | {"thread": pa.nulls(len(stretch.transactions), pa.int64())}


def type_name(column: Column) -> str:
    return re.split(r"\W", column.source_type.lower())[0]


def _label(quoted: str) -> str:
    return re.sub(r"''|\\.", lambda found: _ESCAPES.get(found[0], found[0][1]), quoted[1:-1], flags=re.DOTALL)


def _unsigned_bigint(mode: str, style: Style) -> Mapping:
    if mode != "long":
        return mappings.decimal(mode, 20, 0)
    if not (style.avro or style.schemas):  # no schema says int64, so the number can be the true one
        return Mapping(INT64)
    problem = ("a number of 2^63 or more, which an int64 cannot hold", "Set 'unsigned_bigints: precise'.")
    return Mapping(INT64, _long, *problem)


def _long(numbers: pa.Array) -> pa.Array:
    mappings.refuse(pc.greater(numbers, _LARGEST_LONG))
    return _values.numbers_at(numbers, 0, pa.int64())


def _bits(length: int = 1) -> Mapping:
    if length == 1:
        return Mapping(BOOLEAN, lambda numbers: numbers.cast(pa.bool_()))
    return Mapping(
        logical(BYTES, "data.Bits", length=length), partial(_values.low_bytes, count=(length + 7) // 8)
    )


def _or_epoch(convert: Convert, times: pa.Array) -> pa.Array:
    """NULL in a column that allows none was a zero date."""
    return convert(times.fill_null(pa.scalar(0, times.type)) if times.null_count else times)


def _wkb_and_srid(shapes: pa.Array) -> tuple[pa.Array, pa.Array]:
    srids = _values.numbers_at(shapes, 0, pa.int32())
    return pc.binary_replace_slice(shapes, 0, 4, b""), pc.if_else(pc.equal(srids, 0), None, srids)


def _points(points: pa.Array) -> pa.Array:
    x, y = (_values.numbers_at(points, start, pa.float64()) for start in (9, 17))
    return mappings.structs(POINT, points, x, y, *_wkb_and_srid(points))


def _vectors(vectors: pa.Array) -> pa.Array:
    lengths = pc.binary_length(vectors).fill_null(0).to_numpy()
    mappings.refuse(pa.array(lengths % 4 != 0))
    offsets = np.append(0, lengths.cumsum() // 4)
    data = _values.low_bytes(vectors, 1 << 62).buffers()[2]  # a copy that starts at 0 and has no gaps
    floats = pa.Array.from_buffers(pa.float32(), offsets[-1], [None, data])
    kind = pa.list_(pa.field("item", pa.float32(), False))
    return pa.ListArray.from_arrays(pa.array(offsets, pa.int32()), floats, kind, mask=vectors.is_null())


_COLON, _FILE, _POS, _EMPTY, _NO_TEXT = pa.array([":", "file=", ",pos=", "", None])
_NAMED = {
    "json": mappings.JSON,
    "uuid": Mapping(logical(STRING, "data.Uuid")),
    "year": Mapping(logical(INT32, "time.Year")),
    "time": Mapping(mappings.MICRO_TIME),
    "point": Mapping(POINT, _points),
    "vector": Mapping(mappings.FLOAT_VECTOR, _vectors),
}
