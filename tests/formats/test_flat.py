import json

import pytest

from tailrace.formats import rows
from tailrace.formats.encoder import Encoder
from tailrace.model.changes import Op
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema
from tailrace.model.stream import Refused
from tailrace.model.style import Style
from tests.formats.strands import KEYLESS, PARCEL, TABLE, encoded, stretch, unframed
from tests.streams import MemoryRegistry

HISTORY = [
    (Op.READ, 1, 5),
    (Op.INSERT, 2, None),
    *[(Op.BEFORE, 2, None), (Op.AFTER, 2, 6)],
    *[(Op.BEFORE, 2, 6), (Op.AFTER, 3, 6)],
    (Op.DELETE, 1, 5),
    (Op.TRUNCATE,),
]


def row(no, kg, op, number):
    return {"no": no, "kg": kg, "__deleted": op in "dt", "__op": op, "__id": number, "__ts_ms": 1930384800123}


@pytest.fixture(params=["flat", "flat-avro"])
def read(request):
    def messages(given, routes=(), **options):
        registry, style = (
            MemoryRegistry(),
            Style().with_options("", {"format": request.param, **options}, routes),
        )
        records = encoded(style, given, registry)
        if style.avro:
            listed = Encoder(style).subjects("main", "mysql", TABLE, given.strands[0].schema)
            assert listed == {subject: registry.schemas[n - 1] for subject, n in registry.subjects.items()}
        for record in records:
            for part in ("key", "value"):
                data = record[part]
                record[part] = data and (unframed(registry, data) if style.avro else json.loads(data))
        return records

    return messages


@pytest.mark.parametrize("at_once", [2, 1000])
def test_a_history(read, monkeypatch, at_once):
    monkeypatch.setattr(rows, "_IMAGES_AT_ONCE", at_once)
    records = read(stretch(PARCEL, *HISTORY))
    assert [(r["key"], r["value"]) for r in records] == [
        ({"no": 1}, row(1, 5, "r", 100)),
        ({"no": 2}, row(2, None, "c", 102)),
        ({"no": 2}, row(2, 6, "u", 104)),
        ({"no": 2}, row(2, 6, "d", 108)),
        ({"no": 3}, row(3, 6, "c", 110)),
        ({"no": 1}, row(1, 5, "d", 112)),
        (None, row(None, None, "t", 114)),
    ]
    assert all(r["number"] == r["value"]["__id"] and r["topic"] == "main.shop.parcel" for r in records)
    assert [r["spread"] is None for r in records] == [True] * 6 + [False]


def test_switches(read):
    records = read(stretch(PARCEL, *HISTORY[4:]), tombstones=True, truncates=False)
    assert [(r["number"], r["key"]["no"], r["value"] and r["value"]["__op"]) for r in records] == [
        *[(100, 2, "d"), (101, 2, None), (102, 3, "c")],
        *[(104, 1, "d"), (105, 1, None)],
    ]
    assert read(stretch(PARCEL, (Op.TRUNCATE,)), truncates=False) == []


def test_an_update_without_a_key_removes_the_old_row(read):
    records = read(stretch(KEYLESS, *HISTORY[2:4]), tombstones=True)
    assert [(r["key"], r["value"]) for r in records] == [
        (None, row(2, None, "d", 100)),
        (None, row(2, 6, "c", 102)),
    ]
    assert records[0]["spread"] == records[1]["spread"] is not None


def test_tables_that_share_a_topic_are_told_apart(read):
    (record,) = read(stretch(PARCEL, HISTORY[0]), (Route("{db}.*", "all"),))
    origin = {"db": "shop", "__table": "main.shop.parcel"}
    assert (record["key"], record["value"]) == ({"no": 1} | origin, row(1, 5, "r", 100) | origin)


def test_a_column_named_like_an_added_field_is_refused(read):
    schema = Schema.of([Column("__Deleted", "int32", "int")], [])
    with pytest.raises(Refused, match="__Deleted is named like") as refusal:
        read(stretch(schema, (Op.INSERT, 1)))
    assert (refusal.value.table, refusal.value.number) == (TABLE, 100)
