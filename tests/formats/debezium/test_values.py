"""The values that the parity test has few of, or none."""

import json
import random
import struct
from base64 import b64decode, b64encode
from contextlib import suppress
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest

from tailrace.formats._json import Cells
from tailrace.formats._parts import render
from tailrace.formats.debezium import _values
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema
from tailrace.model.stream import Refused
from tailrace.model.style import Style
from tests.formats.strands import encoded, stretch, unframed
from tests.streams import MemoryRegistry

JSON, AVRO = Style(), Style("debezium-avro")


def postgres(source_type, base, kind="string"):
    return Column("v", kind, source_type, details=(("base", str(base)),))


def written(column, values, style=JSON):
    kind, registry = "postgres" if column.details else "mysql", MemoryRegistry()
    records = encoded(
        style, stretch(Schema.of([column], []), *((Op.INSERT, v) for v in values), kind=kind), registry
    )
    return [
        (unframed(registry, r["value"]) if style.avro else json.loads(r["value"]))["after"]["v"]
        for r in records
    ]


def as_java(number):
    return number.to_bytes((number + (number < 0)).bit_length() // 8 + 1, "big", signed=True)


def test_unscaled_numbers_of_any_length():
    chance = random.Random(5)
    numbers = [sign * 2**bits + near for bits in range(140) for sign in (1, -1) for near in (-1, 0, 1)]
    numbers += [chance.randrange(-(10**size), 10**size) for size in range(1, 400)]
    texts = pa.array([f"{Decimal(f'{number}e-3'):f}" for number in numbers])
    assert _values.unscaled_text(texts, 5).to_pylist() == [as_java(number * 100) for number in numbers]
    pairs = zip(_values.least_scale(texts).to_pylist(), _values.unscaled_text(texts).to_pylist(), strict=True)
    for number, (scale, data) in zip(numbers, pairs, strict=True):
        least = int.from_bytes(data, signed=True)
        assert least * 10 ** (3 - scale) == number and data == as_java(least) and (scale == 0 or least % 10)
    narrow = [number for number in numbers if abs(number) < 10**38]
    assert _values.unscaled(pa.array(narrow, pa.decimal128(38))).to_pylist() == list(map(as_java, narrow))


def test_floats_are_spelled_as_java_does():
    spelled = ["0.0", "0.001", "9.9E-4", "-1.5E-7", "9999999.5", "1.0E7", "-1.23456789E7", "1.5E300"]
    chance = random.Random(1)
    numbers = [
        *map(float, spelled),
        *(chance.uniform(-1, 1) * 10 ** chance.randint(-30, 30) for _ in range(2000)),
    ]
    texts = render(Cells(pa.array(numbers), "java"), np.arange(len(numbers))).to_pylist()
    assert [text.decode() for text in texts[: len(spelled)]] == spelled
    assert list(map(float, texts)) == numbers


POINT = struct.pack("<BIdd", 1, 1, 1, 2)
PLACED = struct.pack("<BIIdd", 1, 0x20000001, 4326, 1, 2)
DAY = 86_400_000_000


@pytest.mark.parametrize(
    ("column", "given", "expected"),
    [
        (postgres("public.vector(2)", 20000), ["[1,-2.5e-07]"], [[1.0, -2.5e-7]]),
        (postgres("halfvec[]", 20000, "list<string>"), [["[1]", None], []], [[[1.0], None], []]),
        (
            postgres("public.geometry(Point,4326)", 20000),
            [POINT.hex(), PLACED.hex().upper()],
            [{"wkb": POINT, "srid": None}, {"wkb": PLACED, "srid": 4326}],
        ),
        (postgres("hstore", 20000), ['"N=,\n"=>"\\\\", ""=>NULL'], ['{"N=,\\n":"\\\\","":null}']),
        (
            postgres("interval", 1186),
            ["PT0S", "PT-0.5S", "P-1Y-1M", "P106000000DT0.000001S", "infinity", "-infinity"],
            [0, -500_000, -DAY * 1461 * 13 // 48, 106_000_000 * DAY + 1, 2**63 - 1, -(2**63)],
        ),
        (postgres("time with time zone", 1266), ["24:00:00-15:59:01"], ["15:59:01Z"]),
        (postgres("numeric(50,-2)", 1700), ["1200"], [Decimal(1200)]),
        (postgres("numeric[]", 1231), ["{{1},{2}}"], ["{{1},{2}}"]),
        (postgres("date", 1082), ["infinity"], ["infinity"]),  # one of `text_columns`
        (Column("v", "binary", "vector(2)"), [struct.pack("<2f", 1, 2.5), b""], [[1.0, 2.5], []]),
    ],
)
def test_types(column, given, expected):
    assert written(column, [None, *given, None], AVRO) == [None, *expected, None]
    assert written(column, [None], AVRO) == [None]
    if not isinstance(expected[0], Decimal):
        as_json = json.loads(json.dumps(expected, default=lambda data: b64encode(data).decode()))
        assert written(column, given) == as_json


def test_numbers_that_are_none():
    column, given = postgres("numeric", 1700), ["NaN", "-Infinity", "1.50"]
    assert written(column, given, Style(decimals="string")) == ["NAN", "NEGATIVE_INFINITY", "1.50"]
    assert written(column, given, Style(decimals="double")) == ["NaN", "-Infinity", 1.5]


def test_an_unsigned_bigint_is_never_wrapped():
    column, given = Column("v", "decimal(20,0)", "bigint unsigned"), [2**64 - 1]
    assert written(column, given) == given
    assert written(column, given, Style(unsigned_bigints="string")) == [str(given[0])]
    assert b64decode(*written(column, given, Style(unsigned_bigints="precise"))) == as_java(given[0])


@pytest.mark.parametrize(
    ("column", "good", "bad", "said"),
    [
        (Column("v", "decimal(20,0)", "bigint unsigned"), 2**63 - 1, 2**63, "unsigned_bigints: precise"),
        (postgres("numeric", 1700), "1", "NaN", "decimals: string"),
        (postgres("numeric[]", 1700, "list<string>"), ["1", "2"], [None, "-Infinity"], "decimals: string"),
        (postgres("interval", 1186), "P1Y", "P178000000Y", "292,000 years"),
        (postgres("public.vector", 20000), "[1]", "(a,b)", "not of its type"),
        (postgres("public.vector", 20000), "[1]", "(1-2,)", "not of its type"),
        (postgres("geometry", 20000), POINT.hex(), "circle", "not of its type"),
        (Column("v", "binary", "point"), bytes(4) + POINT, b"", "not of its type"),
    ],
)
def test_a_value_without_a_form_is_refused_from_its_change_on(column, good, bad, said):
    rows = [(Op.INSERT, good), (Op.INSERT, None), (Op.BEFORE, good), (Op.AFTER, bad), (Op.INSERT, bad)]
    given = stretch(Schema.of([column], []), *rows, kind="postgres" if column.details else "mysql")
    with pytest.raises(Refused, match=f"its column v holds .*{said}") as refusal:
        encoded(AVRO, given, MemoryRegistry())
    assert refusal.value.number == 104


@pytest.mark.parametrize(
    "convert",
    [
        *(_values.unscaled_text, _values.least_scale, _values.bit_strings, _values.unhexed),
        *(_values.times, _values.zoned_times, _values.intervals, _values.hstores),
    ],
)
def test_any_text_gives_a_sound_array_or_is_unfit(convert):
    chance, taken = random.Random(2), 0
    for _ in range(1500):
        text = "".join(chance.choices('01999.-+:PTSYM"\\é', k=chance.choice([0, 1, 2, 3, 5, 40])))
        with suppress(_values.Unfit):
            convert(pa.array(["0", text]).slice(1)).validate(full=True)
            taken += 1
    assert taken
