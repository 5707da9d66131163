"""Stretches made by hand, and a decoder of framed Avro."""

import io

import fastavro
import numpy as np
import pyarrow as pa

from tailrace.formats.encoder import Encoder
from tailrace.model.changes import TRANSACTIONS, batch_schema
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import PLACES, Strand, Stretch

TABLE = TableId("shop", "parcel")
PARCEL = Schema.of([Column("no", "int32", "int", False), Column("kg", "int32", "int")], ["no"])
KEYLESS = Schema.of(PARCEL.columns, [])
COMMITTED, TAKEN = 1930384800_123456, 1930384801_654321


def images(schema, *rows):
    """Of one transaction, from (op, *values). They do not start where their buffers do."""
    cells = [(op, 0, order, None, *values) for order, (op, *values) in enumerate([rows[0], *rows], -1)]
    names = batch_schema(schema).names
    table = pa.Table.from_pylist([dict(zip(names, row, strict=False)) for row in cells], batch_schema(schema))
    return table.slice(1)


def stretch(schema, *rows, kind="mysql", table=TABLE, number=100, **settings):
    made = images(schema, *rows)
    counted = made["op"].to_numpy() != -1
    place = np.cumsum(counted) - counted
    strand = Strand(
        table, schema, number, made, pa.table([place, place, place == place[-1]], PLACES), **settings
    )
    transactions = pa.table([["t1"], [COMMITTED]], TRANSACTIONS)
    return Stretch("main", kind, TAKEN, [strand], transactions)


def encoded(style, given, registry=None):
    return Encoder(style, registry).encode(given).records.to_pylist()


def unframed(registry, data):
    if data is None:
        return None
    assert data[0] == 0
    stream = io.BytesIO(data[5:])
    datum = fastavro.schemaless_reader(stream, registry.schema(int.from_bytes(data[1:5])))
    assert not stream.read()
    return datum
