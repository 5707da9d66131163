"""A Kafka consumer that notes each record's key, its timestamp and when it came. An order is a count."""

from __future__ import annotations

import json
import sys
import time
from contextlib import suppress

import numpy as np
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaException, TopicPartition


def main(address: str, topic: str, result: str) -> None:
    consumer = Consumer({"bootstrap.servers": address, "group.id": "bench", "reconnect.backoff.max.ms": 200})
    while True:
        with suppress(KafkaException):
            if topic in consumer.list_topics(timeout=1).topics:
                break
        time.sleep(0.1)
    print("ready", flush=True)
    for number, order in enumerate(sys.stdin):
        if not number:
            consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING)])
        keys, times = [], []
        while len(keys) < int(order):
            if (message := consumer.poll(1)) is None:
                continue
            if message.error():
                raise KafkaException(message.error())
            keys.append(message.key())
            times.append((message.timestamp()[1] / 1000, time.time()))
        ids = [key["id"] for key in json.loads(b"[%s]" % b",".join(keys))]
        np.save(result, np.column_stack([ids, times]))
        print("done", result, flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
