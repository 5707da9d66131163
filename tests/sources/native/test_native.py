"""The shared builders and parsers have no Python face, so they are driven through MySQL's result decoder."""

import random
import struct
from datetime import date, datetime, timedelta
from decimal import Decimal

import numpy as np
import pytest

from tailrace.model.errors import Damaged
from tailrace.model.schema import Schema, TableId
from tailrace.sources.mysql.results import ResultDecoder
from tailrace.sources.mysql.types import make_column
from tests.sources.mysql.test_decoder import feed, packets


def parse(column_type, texts):
    decoder = ResultDecoder(
        TableId("d", "t"), Schema.of([make_column("c", column_type, "utf8mb4", True)], [])
    )
    cells = (text.encode() if isinstance(text, str) else text for text in texts)
    rows = [b"\xfb" if cell is None else bytes([len(cell)]) + cell for cell in cells]
    feed(decoder.window, packets([b"\1", b"\xfe", *rows, b"\xfe"]))
    batches = []
    while not decoder.finished:
        decoder.run(5000)
        batches += decoder.take()
    for each in batches:
        each.batch.validate(full=True)
    return [value for each in batches for value in each.batch.column(4).to_pylist()]


def test_floats_are_correctly_rounded():
    rng = random.Random(1)
    texts = [
        f"{rng.randrange(10 ** rng.randint(1, 25))}.{rng.randrange(999)}e{rng.randint(-40, 20)}"
        for _ in range(5000)
    ]
    texts += ["-0", "5e-324", "1.7976931348623157E+308", "9007199254740993", ".5", "NaN", "-Infinity"]
    assert list(map(repr, parse("double", texts))) == [repr(float(text)) for text in texts]
    singles = [n for n in np.frombuffer(rng.randbytes(20000), np.float32) if np.isfinite(n)]
    singles += [np.float32(rng.randrange(10**6) / 100) for _ in range(2000)]
    assert parse("float", map(str, singles)) == list(map(float, singles))
    assert (
        struct.pack(">f", *parse("float", ["7.038531e-26"])).hex() == "15ae43fd"
    )  # a double would give ...fe


def test_dates_through_the_calendar():
    days = [date.min + timedelta(n) for n in range(0, 3652059, 211)] + [date(2000, 2, 29), date.max]
    assert parse("date", map(str, days)) == days
    assert parse("date", ["1900-02-29", "2024-04-31", "2024-13-01"]) == [None] * 3
    assert parse("datetime(6)", ["1969-12-31 23:59:59.5"]) == [datetime(1969, 12, 31, 23, 59, 59, 500000)]


def test_decimals_are_scaled():
    texts = ["1", "-.5", "0001.2500000", "9" * 36 + ".99"]
    assert parse("decimal(38,2)", texts) == list(map(Decimal, texts))


def test_nulls_and_text_as_columns_grow():
    rng = random.Random(1)
    texts = [None if i > 100 and rng.random() < 0.3 else "é😀a" * rng.randrange(20) for i in range(3000)]
    assert parse("text", texts) == texts


@pytest.mark.parametrize(
    "data", [b"\xc0\x80", b"\xe0\x9f\xbf", b"\xed\xa0\x80", b"\xf4\x90\x80\x80", b"\xe2\x82"]
)
def test_what_is_not_utf8_is_found(data):
    assert parse("text", [b"12345678" + data]) == ["12345678" + "?" * len(data)]


@pytest.mark.parametrize(
    ("column_type", "texts"),
    [
        ("bigint", ["", "-", "1x", "9223372036854775808", "-9223372036854775809", "1" * 20]),
        ("int", ["2147483648"]),
        ("decimal(38,2)", [".", "1.001", "1" * 37, "1e2"]),
        ("decimal(3,2)", ["10", "-10.00"]),
        ("double", ["", ".", "1e", "1.2.3", "inf"]),
        ("date", ["2024-01", "2024-001-100", "2024-01-01x"]),
        ("time(6)", ["1:2", "00:00:00.", "00:00:00.1234567"]),
    ],
)
def test_malformed_text_is_damage(column_type, texts):
    for text in texts:
        with pytest.raises(Damaged):
            parse(column_type, [text])
