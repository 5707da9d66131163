"""The Kafka sink's writer: its cost for a message, and for a plan."""

from __future__ import annotations

import json
import os
import random
import uuid
from collections.abc import Callable, Iterator
from contextlib import closing

from confluent_kafka import Producer, TopicPartition
from confluent_kafka.admin import AdminClient, NewTopic, OffsetSpec

from benchmarks.common import Bench, Failed
from benchmarks.common.measure import Meter
from benchmarks.common.report import Row, Table
from tailrace.formats.encoder import ranked
from tailrace.model.spec import SinkSpec
from tailrace.model.stream import Messages
from tailrace.sandbox.kafka import KafkaServer
from tailrace.sinks.kafka import KafkaSink
from tailrace.sinks.kafka.sink import disconnect

_OURS = "Tailrace, the writer alone"
_STRETCH = 20_000
_PARTITIONS = 4


def run(bench: Bench) -> Iterator[Table]:
    chance, stretches, plans = random.Random(1), bench.scaled(100), bench.scaled(200)
    keys = [b'{"id":%d}' % number for number in range(_STRETCH)]
    values = [json.dumps({f"column_{n}": chance.randrange(10**9) for n in range(20)}).encode() for _ in keys]
    with KafkaServer(tuned=True) as server:
        admin = AdminClient({"bootstrap.servers": server.address, "log_level": 0})
        spec = SinkSpec("bench", f"kafka://{server.address}", owner=uuid.uuid4().hex)

        def ours(topic: str, count: int = stretches, size: int = _STRETCH) -> None:
            records = ranked(size, topic=topic, key=keys[:size], value=values[:size]).drop_columns("rank")
            with closing(KafkaSink(spec).open()) as writer:
                writer.claim()
                for _ in range(count):
                    writer.write(Messages(records, 0))
                    if writer.due(True):
                        writer.commit(b"mark")
                writer.commit(b"mark")

        def plain(topic: str) -> None:
            producer = Producer({"bootstrap.servers": server.address, "compression.type": "lz4"})
            for _ in range(stretches):
                for key, value in zip(keys, values, strict=True):
                    producer.produce(topic, value, key)
                while len(producer) > 2 * _STRETCH:
                    producer.poll(0.001)
            producer.flush()

        def timed(
            workload: str,
            contender: str,
            count: int,
            each: int,
            work: Callable[[str], None],
            peer: Row | None = None,
        ) -> Row:
            topic = uuid.uuid4().hex
            admin.create_topics([NewTopic(topic, _PARTITIONS)])[topic].result()
            with Meter(os.getpid()) as meter:
                work(topic)
            ends = admin.list_offsets(
                {TopicPartition(topic, p): OffsetSpec.latest() for p in range(_PARTITIONS)}
            )
            if sum(end.result().offset for end in ends.values()) < count * each:
                raise Failed(f"{contender} left messages out")
            return Row(workload, contender, count, meter.usage, peer)

        def small(topic: str, reconnect: bool) -> None:
            for _ in range(plans):
                ours(topic, 1, 100)
                if reconnect:
                    disconnect()

        count, workload = stretches * _STRETCH, f"{len(values[0])} bytes each"
        timed("", _OURS, count, 1, ours)  # warms the broker
        peer = timed(workload, "confluent-kafka, no transactions", count, 1, plain)
        note = "Kafka 4.4 on the same cores. CPU and memory include the broker's."
        yield Table(
            "Messages to Kafka", note, "Messages", [peer, timed(workload, _OURS, count, 1, ours, peer)]
        )
        rows = [
            timed("100 messages, connections kept", _OURS, plans, 100, lambda topic: small(topic, False)),
            timed("100 messages, new connections", _OURS, plans, 100, lambda topic: small(topic, True)),
        ]
        disconnect()
        yield Table("Plans to Kafka", note, "Plans", rows)
