"""The plain form of a row, in JSON and in Avro. Unequal rows are unequal in both.

A value's form follows from its type alone, so a row stays the same when its column grows more precise.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import TYPE_CHECKING, Any

import numpy as np
import pyarrow as pa

from tailrace.formats import _avro, _json, avro
from tailrace.formats._parts import Joined, Part, render
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema

if TYPE_CHECKING:
    from tailrace.formats._json import Style

_IMAGES_AT_ONCE = 16_384
_BYTES_AT_ONCE = 64 << 20  # far from the 2 GB that an array of strings holds
_AVRO: dict[pa.DataType, Any] = {
    pa.bool_(): "boolean",
    pa.int32(): "int",
    pa.int64(): "long",
    pa.float32(): "float",
    pa.float64(): "double",
    pa.string(): "string",
    pa.binary(): "bytes",
    pa.date32(): {"type": "int", "logicalType": "date"},
    pa.timestamp("us"): {"type": "long", "logicalType": "local-timestamp-micros"},
    pa.timestamp("us", "UTC"): {"type": "long", "logicalType": "timestamp-micros"},
}


def json_rows(schema: Schema, images: pa.Table) -> pa.Array:
    """A large_binary for each image: an object with a member for each column."""
    return _whole(
        [
            render(Joined([b"{", *json_members(schema.columns, some), b"}"]), np.arange(len(some)))
            for _, some in slices(images)
        ]
    )


def avro_rows(schema: Schema, images: pa.Table) -> pa.Array:
    """A large_binary for each image: its `avro_fields`, with no frame."""
    return _whole(
        [render(Joined(avro_cells(schema.columns, some)), np.arange(len(some))) for _, some in slices(images)]
    )


def avro_fields(schema: Schema) -> list[dict[str, Any]]:
    names = avro.field_names([column.name for column in schema.columns])
    return [
        {"name": name, "type": ["null", _avro_type(column.arrow)], "default": None}
        for name, column in zip(names, schema.columns, strict=True)
    ]


def json_members(columns: Sequence[Column], images: pa.Table) -> list[bytes | Part]:
    """What stands between the braces, for one of `slices`."""
    pieces: list[bytes | Part] = []
    for column in columns:
        key, style = _member(column.name, column.source_type)
        pieces += [key if pieces else key[1:], _json.Cells(single(images[column.field]), style)]
    return pieces


def json_cells(column: Column, images: pa.Table) -> Part:
    return _json.Cells(single(images[column.field]), _member(column.name, column.source_type)[1])


def avro_cells(columns: Sequence[Column], images: pa.Table) -> list[bytes | Part]:
    return [_avro.Cells(single(images[column.field])) for column in columns]


def slices(images: pa.Table, start: int = 0) -> Iterator[tuple[int, pa.Table]]:
    """Runs that are small enough to be encoded at once, each with its start. No update is cut in two."""
    count = len(images)
    if count > _IMAGES_AT_ONCE or (
        count > 2 and images.get_total_buffer_size() > _BYTES_AT_ONCE and images.nbytes > _BYTES_AT_ONCE
    ):
        half = count // 2
        half += "op" in images.column_names and images["op"][half].as_py() == Op.AFTER
        yield from slices(images.slice(0, half), start)
        yield from slices(images.slice(half), start + half)
    elif count:
        yield start, images


def single(values: pa.Array | pa.ChunkedArray) -> pa.Array:
    if not isinstance(values, pa.ChunkedArray):
        return values
    return values.chunk(0) if values.num_chunks == 1 else values.combine_chunks()


def _whole(arrays: list[pa.Array]) -> pa.Array:
    return single(pa.chunked_array(arrays, pa.large_binary()))


@lru_cache(maxsize=65_536)
def _member(name: str, source_type: str) -> tuple[bytes, Style]:
    key = f",{json.dumps(name, ensure_ascii=False)}:".encode()
    kind = re.split(r"\W", source_type.lower())[0]
    return key, "clock" if kind == "time" else "number" if kind in ("decimal", "numeric") else "iso"


def _avro_type(kind: pa.DataType) -> Any:
    if pa.types.is_list(kind):
        return {"type": "array", "items": ["null", _avro_type(kind.value_type)]}
    if pa.types.is_decimal(kind):
        return {"type": "bytes", "logicalType": "decimal", "precision": kind.precision, "scale": kind.scale}
    return dict(found) if isinstance(found := _AVRO[kind], dict) else found
