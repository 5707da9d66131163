"""The usual stack's side. Each step is first run on the small table."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Self

from confluent_kafka.admin import AdminClient, NewTopic

from benchmarks.common.debezium import Debezium
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import NAMES, TABLE
from benchmarks.common.plain_spark import PlainSpark
from benchmarks.common.tally import Tally
from benchmarks.stack.sources import WARM, Source
from tailrace.pipeline.session import cores
from tailrace.sandbox.kafka import KafkaServer

_KAFKA = "4.4.0"
KAFKA = f"Kafka {_KAFKA}"

# Only what the MERGE needs is parsed.
_ENVELOPE = """op STRING, before STRUCT<id BIGINT>, after STRUCT<id BIGINT, customer INT, total DECIMAL(12,2),
    weight DOUBLE, placed BIGINT, status STRING, email STRING, note STRING>"""
_LAST_CHANGES = f"""
    SELECT id, last.op = 'd' AS deleted, last.row.customer, last.row.total, last.row.weight,
        timestamp_micros(last.row.placed) AS placed, last.row.status, last.row.email, last.row.note
    FROM (
        SELECT coalesce(m.after.id, m.before.id) AS id, max_by(struct(m.op, m.after AS row), offset) AS last
        FROM (SELECT from_json(CAST(value AS STRING), '{_ENVELOPE}') AS m, offset FROM topic)
        GROUP BY coalesce(m.after.id, m.before.id)
    )"""


def snapshot(spark: PlainSpark, source: Source, kind: str) -> Usage:
    for table, rows in (WARM, source.warm_rows), (TABLE, source.content.inserts):
        ranges = {"partitionColumn": "id", "lowerBound": 1, "upperBound": rows, "numPartitions": 4 * cores()}
        spark.run(_view("source", "jdbc", {**source.jdbc, "dbtable": table, **ranges}))
        usage = spark.run(spark.create(kind, table, "SELECT * FROM source"))
    return usage


def in_turn(first: Usage, second: Usage) -> Usage:
    """Of two stages. The peak is that of the one that needs more, since they do not run together."""
    return Usage(first.seconds + second.seconds, first.cpu + second.cpu, max(first.peak, second.peak))


class Stack:
    """Each stage's CPU and memory include the broker's."""

    def __init__(self, connector: Debezium, spark: PlainSpark) -> None:
        self._connector, self._spark = connector, spark
        self._broker = KafkaServer(_KAFKA, tuned=True)

    def __enter__(self) -> Self:
        self._broker.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._broker.close()

    def send(self, made: Tally, topic: str) -> Usage:
        admin = AdminClient({"bootstrap.servers": self._broker.address})
        admin.create_topics([NewTopic(topic, cores())])[topic].result(60)
        with Meter(self._broker.pid) as broker:
            usage = self._connector.produce(made, self._broker.address, topic)
        return _with(usage, broker.usage)

    def merge(self, kind: str, table: str) -> Usage:
        """All of the topic of that name, as one batch."""
        options = {"kafka.bootstrap.servers": self._broker.address, "subscribe": table}
        options |= {"kafka.max.partition.fetch.bytes": 16 << 20, "kafka.max.poll.records": 50_000}
        self._spark.run(_view("topic", "kafka", options))
        with Meter(self._broker.pid) as broker:
            usage = self._spark.run(self._spark.merge(kind, table, _LAST_CHANGES, NAMES))
        return _with(usage, broker.usage)


def _with(usage: Usage, broker: Usage) -> Usage:
    return Usage(usage.seconds, usage.cpu + broker.cpu, usage.peak + broker.peak)


def _view(name: str, kind: str, options: Mapping[str, object]) -> str:
    listed = ", ".join(f"'{key}' '{value}'" for key, value in options.items())
    return f"CREATE OR REPLACE TEMPORARY VIEW {name} USING {kind} OPTIONS ({listed})"
