import random
import struct
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.model.fold import encoded, is_last
from tailrace.model.schema import Column, Schema

CHOICES = {
    pa.string(): ["", "a", "ab", "\0", None],
    pa.binary(): [b"", b"b", b"\x01", None],
    pa.bool_(): [True, False, None],
    pa.int32(): [0, 1, None],
    pa.decimal128(5, 2): [Decimal("1.50"), Decimal("-1.50"), None],
    pa.list_(pa.string()): [[], [None], [""], ["a", "b"], ["ab"], None],
}


def test_rows_encode_alike_exactly_when_they_are_equal():
    chance = random.Random(1)
    for _ in range(30):
        types = chance.choices(list(CHOICES), k=2)
        table = pa.table(
            {str(i): pa.array(chance.choices(CHOICES[t], k=200), t) for i, t in enumerate(types)}
        )
        table = pa.concat_tables([table.slice(3, 90), table.slice(101)])
        pairs = set(zip(map(repr, table.to_pylist()), encoded(table).to_pylist(), strict=True))
        assert len(pairs) == len({row for row, _ in pairs}) == len({code for _, code in pairs})


def test_zeros_are_one_value_and_so_are_nans():
    other_nan = struct.unpack("<d", struct.pack("<Q", 0xFFF8000000000001))[0]
    codes = encoded(pa.table({"f": [0.0, -0.0, float("nan"), other_nan, None]})).to_pylist()
    assert [codes.index(code) for code in codes] == [0, 0, 2, 2, 4]


@pytest.mark.parametrize("count", [0, 1, 2, 255, 256, 3000])
@pytest.mark.parametrize("odd", [[], [None], [-(2**63), 2**63 - 1, 2**32, -1]])
def test_each_key_has_one_last_image(count, odd):
    schema = Schema.of([Column("id", "int64", "bigint")], ["id"])
    keys = random.Random(count).choices([*range(count + 1), *odd * count], k=count)
    changes = pa.table({schema.columns[0].field: pa.array(keys, pa.int64())})
    last = {key: row for row, key in enumerate(keys)}
    assert is_last(changes, schema).tolist() == [last[key] == row for row, key in enumerate(keys)]


def test_an_id_follows_name_and_type_and_is_never_given_twice():
    a, b = Column("a", "int32", "int"), Column("b", "int32", "int")
    first = Schema.of([a, b], ["a"])
    dropped = Schema.of([a], ["a"], first)
    assert [c.id for c in Schema.of([b, a], ["a"], first).columns] == [2, 1]
    assert [c.id for c in Schema.of([a, b], ["a"], dropped).columns] == [1, 3]
    assert Schema.of([Column("a", "int64", "bigint")], ["a"], first).key == (3,)
    assert Schema.from_json(first.to_json()) == first
