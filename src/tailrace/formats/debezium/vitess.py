"""The connector for Vitess."""

from __future__ import annotations

from typing import Any, ClassVar

import numpy as np
import pyarrow as pa

from tailrace.formats._json import Cells, objects
from tailrace.formats._parts import Joined, Verbatim, render
from tailrace.formats.debezium import mappings
from tailrace.formats.debezium.connect import DOUBLE, STRING, Type
from tailrace.formats.debezium.connector import given
from tailrace.formats.debezium.mappings import Mapping
from tailrace.formats.debezium.mysql import MySql, type_name
from tailrace.formats.debezium.syntax import Slot
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import Stretch
from tailrace.model.style import Style


class Vitess(MySql):
    name = "vitess"
    fields: ClassVar[dict[str, Type]] = dict.fromkeys(("keyspace", "table", "shard", "vgtid"), STRING)
    unsigned_bigints = "string"

    def origin(self, table: TableId) -> dict[str, Any]:
        slots = {name: Slot(name) for name in ("shard", "vgtid")}
        return {"db": "", "keyspace": table.database, "table": table.name, **slots}

    def by_transaction(self, stretch: Stretch) -> dict[str, pa.Array]:
        gtids, shards = given(stretch, "id", pa.string()), given(stretch, "shard", pa.string(), "")
        keyspaces = pa.repeat(stretch.strands[0].table.database, len(gtids))
        members = [("keyspace", Cells(keyspaces)), ("shard", Cells(shards)), ("gtid", Cells(gtids))]
        rows = np.arange(len(gtids))
        vgtid = Joined([b"[", Verbatim(objects(members, pa.array(rows))), b"]"])
        logged = gtids.is_valid().to_numpy(zero_copy_only=False)
        ids = render(vgtid, np.where(logged, rows, -1)).view(pa.large_string())
        return {"id": ids, "shard": shards, "vgtid": ids.fill_null("[]")}

    def key(self, schema: Schema) -> tuple[Column, ...]:
        return tuple(column for column in schema.columns if column.id in schema.key)

    def mapping(self, column: Column, style: Style) -> Mapping:
        name = type_name(column)
        if name == "decimal":
            return mappings.decimal("string", None, None)
        if name == "float":
            return Mapping(DOUBLE, lambda floats: floats.cast(pa.float64()))
        return super().mapping(column, style)
