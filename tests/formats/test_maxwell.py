import base64
import json
import random
import struct
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from itertools import product
from uuid import UUID

import pyarrow as pa
import pytest

from tailrace.formats import maxwell
from tailrace.formats.encoder import Encoder
from tailrace.model import events
from tailrace.model.changes import Op, as_changes, batch_schema
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import PLACES, Strand, Stretch
from tailrace.model.style import Style
from tests import memory, streams
from tests.sinks.history import History

TABLE = TableId("shop", "parcel")
PARCEL = Schema.of([Column("no", "int32", "int"), Column("kg", "int32", "int")], ["no"])
TRANSACTIONS = pa.table(
    {
        "id": ["a", "b"],
        "commit_time": pa.array([1930384800_999999, 1930384801_000000], pa.timestamp("us", "UTC")),
        "xid": [507, None],
    }
)
START = '{"database":"shop","table":"parcel","type":'


def images(schema, *rows):
    """A change batch from (op, transaction, *values)."""
    names = batch_schema(schema).names
    cells = [(op, tx, order, None, *values) for order, (op, tx, *values) in enumerate(rows)]
    return pa.Table.from_pylist([dict(zip(names, row, strict=True)) for row in cells], batch_schema(schema))


def records(schema, changes, table=TABLE, transactions=TRANSACTIONS, places=None, by="database", **flags):
    places = places or [(0, True)] * len(changes)
    columns = [[place for place, _ in places]] * 2 + [[last for _, last in places]]
    strand = Strand(table, schema, 100, changes, pa.table(columns, PLACES), **flags)
    stretch = Stretch("erp", "mysql", 7_000_001, [strand], transactions)
    return Encoder(Style("maxwell", partition_by=by)).encode(stretch).records.to_pydict()


def lines(*given, **named):
    return [value.decode() for value in records(*given, **named)["value"]]


def written(kind, source_type, values):
    """The JSON text of each value, from an array that does not start at the start of its buffers."""
    schema = Schema.of([Column("v", kind, source_type)], [])
    rows = pa.table([pa.array([None, *values], schema.columns[0].arrow).slice(1)], ["v"])
    result = lines(schema, as_changes(rows, schema))
    return [line.partition('"data":{"v":')[2][:-2] for line in result]


def test_a_transaction():
    changes = images(
        PARCEL,
        (Op.BEFORE, 0, 81, 6),
        (Op.AFTER, 0, 81, 7),
        (Op.DELETE, 0, 64, 2),
        (Op.TRUNCATE, 1, None, None),
        (Op.INSERT, 1, 5, None),
    )
    made = records(PARCEL, changes, places=[(0, False), (0, False), (1, True), (0, False), (1, True)])
    assert [value.decode() for value in made["value"]] == [
        START + '"update","ts":1930384800,"xid":507,"xoffset":0,"data":{"no":81,"kg":7},"old":{"kg":6}}',
        START + '"delete","ts":1930384800,"xid":507,"commit":true,"data":{"no":64,"kg":2}}',
        START + '"insert","ts":1930384801,"commit":true,"data":{"no":5,"kg":null}}',
    ]
    assert made["key"] == [b'{"database":"shop","table":"parcel","pk.no":%d}' % no for no in (81, 64, 5)]
    assert (made["number"], made["transaction"]) == ([100, 104, 108], [0, 0, 1])
    assert set(made["topic"]) == {"erp.shop.parcel"}


@pytest.mark.parametrize("script", ["iT", "Ti", "TTiiTiTT", "iTi|iT|i|T|i", "T|ii|TiT"])
def test_a_truncate_takes_neither_an_offset_nor_the_commit(track, script):
    happened, expected = [], []
    for name, letters in enumerate(script.split("|")):
        row = events.Changes([memory.rows((Op.INSERT, 1, "a", 0))], memory.transaction(str(name)))
        happened += [row if x == "i" else events.Truncated(memory.TABLE, row.transactions) for x in letters]
        expected += [*range(letters.count("i") - 1), "commit"] * ("i" in letters)
    History(track, memory.TABLE).write(*happened)
    messages = [json.loads(record["value"]) for record in streams.records(track, Style("maxwell"))]
    assert ["commit" if m.get("commit") else m["xoffset"] for m in messages] == expected


def test_bootstrap():
    made = records(PARCEL, images(PARCEL, (Op.READ, 0, 9, 8)), snapshot=True, opens=True, closes=True)
    assert [value.decode() for value in made["value"]] == [
        START + '"bootstrap-start","ts":7,"data":{}}',
        START + '"bootstrap-insert","ts":1930384800,"data":{"no":9,"kg":8}}',
        START + '"bootstrap-complete","ts":7,"data":{}}',
    ]
    assert made["number"] == [None, 100, None]
    assert [list(json.loads(key))[2] for key in made["key"]] == ["pk.no", "pk.no", "_uuid"]


def test_rows_without_a_key_get_one_each_and_the_same_again():
    schema = replace(PARCEL, key=())
    changes = images(schema, *[(Op.READ, 0, 1, 1)] * 300)
    one, again, other = (
        records(schema, changes, table, snapshot=True, opens=True, closes=True)["key"]
        for table in (TABLE, TABLE, TableId("shop", "crate"))
    )
    ids = [json.loads(key)["_uuid"] for key in one + other]
    assert one == again
    assert len(set(ids)) == 604
    assert all(str(UUID(text)) == text and UUID(text).version == 8 for text in ids)


def java_hash(text):
    total = 0
    for (unit,) in struct.iter_unpack("<H", text.encode("utf-16-le")):
        total = (total * 31 + unit + 2**31) % 2**32 - 2**31
    return abs(total)


def test_partitions():
    assert (java_hash("hello"), java_hash("polygenelubricants")) == (99162322, 2**31)  # as Java has them
    columns = [
        Column("Name", "string", "text"),
        Column("day", "date", "date"),
        Column("n", "int64", "bigint"),
    ]
    names = ["", "polygenelubricants", 'é"\\', "a😀中" * 40, ""]

    def spreads(by, key):
        schema = Schema.of(columns, key)
        rows = [(Op.INSERT, i % 2, name, date(2031, 3, 4), -i) for i, name in enumerate(names)]
        return records(schema, images(schema, *rows), by=by)["spread"]

    for by, key, words in [
        ("database", ["n"], ["shop"] * 5),
        ("table", ["n"], ["parcel"] * 5),
        ("transaction_id", ["n"], ["507", "b", "507", "b", "507"]),
        ("primary_key", [], ["shopparcel"] * 5),
        ("primary_key", ["Name"], [name or "None" for name in names]),
        ("primary_key", ["n", "Name", "day"], [f"{-i}{name}2031-03-04" for i, name in enumerate(names)]),
    ]:
        assert spreads(by, key) == [java_hash(word) for word in words]


def test_nothing_to_say():
    for schema, by in product((PARCEL, replace(PARCEL, key=())), ("primary_key", "transaction_id")):
        assert lines(schema, images(schema, (Op.TRUNCATE, 0, None, None)), by=by) == []


def test_half_an_update_is_refused():
    with pytest.raises(ValueError, match="adjacent"):
        lines(PARCEL, images(PARCEL, (Op.BEFORE, 0, 1, 2)))


def test_names_stay_text():
    schema = Schema.of([Column('a"\\\né', "int32", "int")], [])
    changes = images(schema, (Op.INSERT, 0, 1))
    message = json.loads(lines(schema, changes, TableId('d"', "{t}", "s"), TRANSACTIONS.drop(["xid"]))[0])
    assert message == {"database": 'd"_s', "table": "{t}", "type": "insert", "ts": 1930384800} | {
        "commit": True,
        "data": {'a"\\\né': 1},
    }


def test_old_has_exactly_the_changed_columns(monkeypatch):
    monkeypatch.setattr(maxwell, "_IMAGES_AT_ONCE", 37)
    choices = {
        "boolean": [None, True, False],
        "int64": [None, 0, 2**40],
        "float64": [None, 0.5, 1e300],
        "string": [None, "", "a", "b"],
        "list<string>": [None, [], [None], [""], ["a", "b"], ["a", "c"]],
    }
    schema = Schema.of([Column(kind, kind, "") for kind in choices], [])
    rng = random.Random(3)
    rows, expected = [], []
    for _ in range(500):
        old = {kind: rng.choice(values) for kind, values in choices.items()}
        new = {kind: rng.choice([old[kind], rng.choice(values)]) for kind, values in choices.items()}
        if rng.random() < 0.7:
            rows += [(Op.BEFORE, 0, *old.values()), (Op.AFTER, 0, *new.values())]
            expected.append((new, {k: v for k, v in old.items() if v != new[k]} or None))
        else:
            rows.append((Op.INSERT, 0, *new.values()))
            expected.append((new, None))
    chunked = pa.Table.from_batches(images(schema, *rows).to_batches(11))
    assert [(m["data"], m.get("old")) for m in map(json.loads, lines(schema, chunked))] == expected


WIDE = "-" + "9" * 35 + "." + "1" * 30
NAN, INF = float("nan"), float("inf")


@pytest.mark.parametrize(
    ("kind", "source_type", "cases"),
    [
        ("int64", "bigint", [(-(2**63), "-9223372036854775808"), (0, "0"), (None, "null")]),
        ("int32", "year", [(2031, "2031")]),
        ("decimal(20,0)", "bit(64)", [(2**64 - 1, "18446744073709551615")]),
        ("decimal(12,10)", "decimal(12,10)", [(0, "0.0000000000"), (Decimal("-1e-10"), "-0.0000000001")]),
        ("string", "decimal(65,30)", [(WIDE, WIDE), ("0", "0")]),
        ("string", "numeric", [(text, f'"{text}"') for text in ("NaN", "", "-", "01", "1.", ".5", "1.2.3")]),
        ("float32", "float", [(0.1, "0.1"), (3, "3.0"), (NAN, '"NaN"'), (-NAN, '"NaN"')]),
        ("float64", "double", [(1e300, "1e+300"), (INF, '"Infinity"'), (-INF, '"-Infinity"')]),
        ("string", "text", [('é"\\\n\0\x1f', '"é\\"\\\\\\n\\u0000\\u001F"')]),
        ("string", "enum('a')", [("a", '"a"'), ("", "null")]),
        ("string", "enum('a','')", [("", '""')]),
        ("string", "set('a','b\"')", [("", "[]"), ('a,b"', '["a","b\\""]')]),
        ("string", "json", [('{"a \\" \\\\": [1,\n 2]}', '{"a \\" \\\\":[1,2]}'), ("", "null")]),
        ("date", "date", [(date(1, 1, 1), '"0001-01-01"'), (-719893, '"-0001-01-01"')]),
        ("int64", "time", [(-3020399_000000, '"-838:59:59"'), (0, '"00:00:00"')]),
        ("int64", "time(2)", [(-10000, '"-00:00:00.01"'), (1, '"00:00:00.000001"')]),
        ("timestamp", "datetime", [(-1_000000, '"1969-12-31 23:59:59"')]),
        ("timestamptz", "timestamp(3)", [(datetime(2031, 3, 4, tzinfo=UTC), '"2031-03-04 00:00:00.000"')]),
        ("timestamp", "timestamp without time zone", [(0, '"1970-01-01 00:00:00.000000"')]),
        ("list<float64>", "double precision[]", [([1, None, NAN], '[1.0,null,"NaN"]'), ([], "[]")]),
        ("list<string>", "jsonb[]", [(['{"a": 1}'], '[{"a":1}]')]),
        ("string", "point", [("(1,2)", '"(1,2)"')]),
    ],
)
def test_values(kind, source_type, cases):
    assert written(kind, source_type, [value for value, _ in cases]) == [text for _, text in cases]


def test_values_agree_with_python():
    rng = random.Random(5)
    many = range(2000)
    moments = [
        datetime.min + timedelta(rng.randrange(3652059), 0, rng.randrange(86400 * 10**6)) for _ in many
    ]
    assert written("timestamp", "datetime(6)", moments) == [
        f'"{m.isoformat(" ", "microseconds")}"' for m in moments
    ]
    blobs = [rng.randbytes(rng.randrange(20)) for _ in many]
    assert written("binary", "blob", blobs) == [f'"{base64.b64encode(b).decode()}"' for b in blobs]
    texts = ["".join(chr(rng.choice([rng.randrange(128), 0x1F600])) for _ in range(9)) for _ in many]
    assert [json.loads(text) for text in written("string", "text", texts)] == texts
    floats = [rng.uniform(-1, 1) * 10.0 ** rng.randrange(-300, 300) for _ in many]
    assert [json.loads(text) for text in written("float64", "double", floats)] == floats
    for scale in (0, 1, 9, 18, 36, 38):
        sizes = [10 ** rng.randint(0, 38) for _ in range(300)]
        numbers = [Decimal(f"{rng.randrange(1 - size, size)}e-{scale}") for size in sizes]
        assert written(f"decimal(38,{scale})", "decimal", numbers) == [f"{n:f}" for n in numbers]


SHAPES = [
    "POINT (1 -2.5)",
    "LINESTRING (0 0, 0.1 1)",
    "POLYGON ((0 0, 9 0, 9 9, 0 0), (5 1, 8 1, 8 4, 5 1))",
    "MULTIPOINT ((1 1), (2 2))",
    "MULTILINESTRING ((0 0, 1 1), (2 2, 3 3))",
    "MULTIPOLYGON (((0 0, 9 0, 9 9, 0 0)))",
    "GEOMETRYCOLLECTION (POINT (1 1), GEOMETRYCOLLECTION (LINESTRING (0 0, 1 1)))",
    "GEOMETRYCOLLECTION EMPTY",
]


def test_geometries_as_mysql_stores_them(mysql):
    (stored,) = mysql.run("SELECT " + ", ".join(f"ST_GeomFromText('{shape}', 3857)" for shape in SHAPES))
    assert written("binary", "geometry", stored) == [f'"{shape}"' for shape in SHAPES]
    assert written("binary", "point", [struct.pack(">IBIdd", 0, 0, 1, 1, 2)]) == ['"POINT (1 2)"']

    nested = bytes(4) + struct.pack("<BII", 1, 7, 1) * 100_000
    broken = [whole[:size] for whole in stored for size in range(len(whole))] + [stored[0] + b"x", nested]
    assert written("binary", "geometry", broken) == written("binary", "blob", broken)
