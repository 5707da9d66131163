from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest

from tailrace.model.changes import as_changes, as_rows, conform
from tailrace.model.schema import Column, Schema

KEY = Column("id", "int64", "bigint")


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("boolean", False),
        ("int64", -(2**63)),
        ("float32", 0.10000000149011612),
        ("float64", 5e-324),
        ("float64", float("-inf")),
        ("decimal(38,30)", Decimal("1e-30")),
        ("date", date(1, 1, 1)),
        ("timestamp", datetime(9999, 12, 31, 23, 59, 59, 999999)),
        ("timestamptz", datetime(1, 1, 1, tzinfo=UTC)),
        ("string", ""),
        ("string", "a\0é"),
        ("binary", b""),
        ("binary", b"\xff\0"),
        ("int32", None),
    ],
)
def test_older_rows_take_an_added_columns_initial_value_in_every_later_schema(kind, value):
    first = Schema.of([KEY], ["id"])
    second = Schema.of([KEY, Column("added", kind, kind)], ["id"], first)
    added = second.columns[1]
    second = second.with_initial(added, pa.scalar(value, added.arrow))
    third = Schema.from_json(Schema.of([Column("added", kind, kind), KEY], ["id"], second).to_json())
    old = as_changes(pa.table({"id": [1]}), first)
    assert as_rows(conform(old, third), third).to_pylist() == [{"added": value, "id": 1}]
    assert Schema.of([KEY], ["id"], third).initial == ()
