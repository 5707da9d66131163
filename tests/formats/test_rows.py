import io
import json
import random
from datetime import UTC, date, datetime
from decimal import Decimal

import fastavro
import numpy as np
import pyarrow as pa
import pytest

from tailrace.formats import _avro, avro, rows
from tailrace.formats._parts import Joined, Taken, Verbatim, render
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema
from tests.formats.strands import PARCEL, images

VALUES = {
    "boolean": [True, False],
    "int32": [0, -1, 63, 64, -65, 2**31 - 1, -(2**31)],
    "int64": [0, 2**63 - 1, -(2**63)],
    "float32": [0.0, 1.5, float("inf")],
    "float64": [0.1, -1e300, 5e-324],
    "decimal(38,2)": [Decimal(f"{n}e-2") for n in (0, 127, 128, -128, -129, 255, 10**38 - 1, 1 - 10**38)],
    "date": [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)],
    "timestamp": [datetime(1969, 12, 31, 23, 59, 59, 999999), datetime(2031, 3, 4)],
    "timestamptz": [datetime(2031, 3, 4, 10, 0, 0, 250000, UTC)],
    "string": ["", 'a"\\\n\0é😀', "x" * 200],
    "binary": [b"", b"\0\xff"],
    "list<string>": [[], [None], ["a", ""]],
    "list<decimal(4,1)>": [[Decimal("-1.5"), None]],
}
EVERYTHING = Schema.of([Column(kind, kind, "") for kind in VALUES], [])


def test_avro_reads_back_and_both_forms_keep_rows_apart(monkeypatch):
    monkeypatch.setattr(rows, "_IMAGES_AT_ONCE", 50)
    chance = random.Random(1)
    given = [[chance.choice([None, *values]) for values in VALUES.values()] for _ in range(300)]
    for at, values in enumerate(VALUES.values()):  # these differ in one column only
        given += [[value if i == at else None for i in range(len(VALUES))] for value in [None, *values]]
    table = pa.Table.from_batches(images(EVERYTHING, *((Op.INSERT, *row) for row in given)).to_batches(7))
    record = fastavro.parse_schema(avro.record("a.Row", rows.avro_fields(EVERYTHING)))
    data = rows.avro_rows(EVERYTHING, table).to_pylist()
    assert [list(fastavro.schemaless_reader(io.BytesIO(each), record).values()) for each in data] == given
    texts = rows.json_rows(EVERYTHING, table).to_pylist()
    assert len(set(texts)) == len(set(data)) == len(set(map(repr, given)))
    assert all(list(json.loads(text)) == list(VALUES) for text in texts)


@pytest.mark.parametrize(
    ("kind", "source_type", "value", "text"),
    [
        ("decimal(10,2)", "decimal(10,2)", Decimal("19.90"), "19.90"),
        ("string", "numeric", "1" * 50 + ".50", "1" * 50 + ".50"),
        ("string", "numeric", "NaN", '"NaN"'),
        ("float64", "double", float("-inf"), '"-Infinity"'),
        ("float64", "double", -0.0, "-0.0"),
        ("date", "date", date(2031, 3, 4), '"2031-03-04"'),
        ("timestamp", "datetime(3)", datetime(2031, 3, 4, 10), '"2031-03-04T10:00:00"'),
        ("timestamptz", "timestamp", datetime(2031, 3, 4, 10, 0, 0, 250000), '"2031-03-04T10:00:00.250000Z"'),
        ("int64", "time(1)", -3020398_500000, '"-838:59:58.500000"'),
        ("string", "time without time zone", "10:00:00", '"10:00:00"'),
        ("string", "json", "null", '"null"'),
        ("binary", "blob", b"\0\xff", '"AP8="'),
        ("list<int32>", "integer[]", [1, None], "[1,null]"),
    ],
)
def test_json(kind, source_type, value, text):
    schema = Schema.of([Column('v"', kind, source_type)], [])
    assert rows.json_rows(schema, images(schema, (Op.READ, value))).to_pylist() == [
        b'{"v\\"":%s}' % text.encode()
    ]


def test_no_images():
    nothing = images(PARCEL, (Op.READ, 1, 2)).slice(0, 0)
    assert (
        rows.json_rows(PARCEL, nothing) == rows.avro_rows(PARCEL, nothing) == pa.array([], pa.large_binary())
    )


def test_names_become_legal_and_stay_distinct():
    assert avro.field_names(["a b", "a_b", "a-b", "1", "é", "a_b_2"]) == [
        *("a_b_3", "a_b", "a_b_4", "_1", "_", "a_b_2")
    ]
    assert avro.full_name("my-db.9..int") == "my_db._9._.int_"


def test_slices_are_bounded_in_bytes_and_keep_updates_whole(monkeypatch):
    monkeypatch.setattr(rows, "_BYTES_AT_ONCE", 1)
    ops = [Op.INSERT, *[Op.BEFORE, Op.AFTER] * 5]
    found = list(rows.slices(images(PARCEL, *((op, 1, 1) for op in ops))))
    assert [(start, some["op"].to_pylist()) for start, some in found] == [
        (0, [Op.INSERT]),
        *((start, [Op.BEFORE, Op.AFTER]) for start in range(1, 11, 2)),
    ]


def test_parts_stay_within_their_arrays():
    two = Verbatim(pa.array([b"a", b"b"]))
    with pytest.raises(IndexError):
        Taken(two, np.array([2]))
    with pytest.raises(IndexError):
        render(Joined([two, Taken(two, np.array([0]))]), np.array([1]))
    with pytest.raises(ValueError, match="NULL"):
        render(_avro.Cells(pa.array([None], pa.int32()), False), np.array([0]))
