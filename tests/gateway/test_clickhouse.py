"""The statements in docs/gateway.md. This needs `pip install chdb`, which is ClickHouse in a process.

chdb 4.5 fails on creating a table with the Kafka engine ("Shutdown was called"), so that is not tested.
The queue has the Null engine here, and is given the gateway's records in files.
"""

import json
import re
from contextlib import closing
from pathlib import Path

import pytest

from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema, TableId
from tests.gateway.support import Feed, Gateway
from tests.memory import changes

ORDERS = TableId("shop", "orders")
SCHEMA = Schema.of([Column("id", "int64", "bigint", False), Column("status", "string", "text")], ["id"])


@pytest.mark.campaign
@pytest.mark.parametrize(("format", "parser"), [("flat", "JSONEachRow"), ("flat-avro", "AvroConfluent")])
def test_clickhouse_makes_the_table_of_the_records(tmp_path, format, parser):
    chdb = pytest.importorskip("chdb")
    manual = (Path(__file__).parents[2] / "docs/gateway.md").read_text()
    script = re.search(r"## ClickHouse.*?```sql(.*?);\s*```", manual, re.DOTALL)[1]
    *statements, query = re.sub(r"ENGINE = Kafka[^;]*", "ENGINE = Null", script).split(";")
    feed = Feed(tmp_path / "journal", tables=())
    feed.write(events.Found(ORDERS, SCHEMA, True))
    for images in (
        [(Op.INSERT, 1, "new"), (Op.INSERT, 2, "new"), (Op.INSERT, 3, None)],
        [(Op.BEFORE, 1, "new"), (Op.AFTER, 1, "sent"), (Op.DELETE, 2, "new")],
        [(Op.BEFORE, 3, None), (Op.AFTER, 4, None)],
    ):
        feed.write(changes(*images, table=ORDERS, schema=SCHEMA))
    with (
        Gateway(feed.journal, format) as gateway,
        gateway.client() as client,
        closing(chdb.connect()) as house,
    ):
        for statement in *statements, f"SET format_avro_schema_registry_url = 'http://{gateway.address}'":
            house.query(statement)
        records = [record for record in client.read("main.shop.orders") if record.value]
        for number, record in enumerate([*records, records[0]]):  # one comes twice
            (file := tmp_path / str(number)).write_bytes(record.value)
            house.query(f"INSERT INTO orders_queue SELECT * FROM file('{file}', {parser})")
        assert json.loads(house.query(query, "JSONCompact").bytes())["data"] == [[1, "sent"], [4, None]]
