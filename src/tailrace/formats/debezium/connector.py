"""What differs between Debezium's connectors. This one is for a kind of source that has none."""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property
from typing import Any, ClassVar

import pyarrow as pa

from tailrace.formats.debezium.connect import INT64, STRING, Type, logical, struct
from tailrace.formats.debezium.mappings import Mapping, plain
from tailrace.formats.debezium.syntax import Slot
from tailrace.formats.events import Numbers
from tailrace.formats.rows import single
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import Stretch
from tailrace.model.style import Style

VERSION = "3.6.1.Final"
MARKS = (
    *("true", "first", "first_in_data_collection", "last_in_data_collection", "last", "false"),
    "incremental",
)

_SNAPSHOT = replace(logical(STRING, "data.Enum", allowed=",".join(MARKS)), default="false").or_null


class Connector:
    name = "tailrace"
    fields: ClassVar[dict[str, Type]] = {"schema": STRING, "table": STRING, "txId": STRING.or_null}
    announces = False  # whether it has a topic of schema changes, and so can `describe`

    def origin(self, table: TableId) -> dict[str, Any]:
        """`db` and its own `fields`. A slot is a column of `by_transaction` or of `by_image`."""
        return {"db": table.database, "schema": table.schema, "table": table.name, "txId": Slot("id")}

    def by_transaction(self, stretch: Stretch) -> dict[str, pa.Array]:
        """Among them `id`, which is NULL for what did not come from the log."""
        return {"id": given(stretch, "id", pa.string())}

    def by_image(self, stretch: Stretch, transactions: Numbers, places: pa.Array) -> dict[str, pa.Array]:
        return {}

    def mapping(self, column: Column, style: Style) -> Mapping:
        return plain(column.arrow, style)

    def key(self, schema: Schema) -> tuple[Column, ...]:
        """In the order of the key's fields."""
        return schema.key_columns

    def collection(self, table: TableId) -> str:
        """A table's name in the transaction topic."""
        return str(table)

    def describe(self, column: Column) -> dict[str, Any]:
        """Its type, in the topic of schema changes."""
        raise NotImplementedError

    @cached_property
    def source_type(self) -> Type:
        return struct(
            f"io.debezium.connector.{self.name}.Source",
            1,
            version=STRING,
            connector=STRING,
            name=STRING,
            ts_ms=INT64,
            snapshot=_SNAPSHOT,
            db=STRING,
            sequence=STRING.or_null,
            ts_us=INT64.or_null,
            ts_ns=INT64.or_null,
            **self.fields,
        )

    def source(self, prefix: str, table: TableId) -> dict[str, Any]:
        shared = {name: Slot(name) for name in ("ts_ms", "ts_us", "ts_ns", "snapshot")}
        return {"version": VERSION, "connector": self.name, "name": prefix, **shared, **self.origin(table)}


def given(stretch: Stretch, name: str, kind: pa.DataType, otherwise: object = None) -> pa.Array:
    """A column of the transactions. That of rows that were read has none of the source's own."""
    transactions = stretch.transactions
    if transactions.schema.get_field_index(name) < 0:
        return pa.repeat(pa.scalar(otherwise, kind), len(transactions))
    values = single(transactions[name])
    return values.fill_null(otherwise) if values.null_count and otherwise is not None else values
