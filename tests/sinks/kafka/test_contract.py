import json
import random

import pytest

from tailrace.model.policy import Policy
from tailrace.model.routes import Route
from tailrace.outlets.sending import begin
from tests.kafka import unique
from tests.sinks.stream_contract import ITEMS, ORDERS, Destination, Feed, StreamContract


class Topic(Destination):
    exactly_once = True

    def __init__(self, broker):
        super().__init__(broker.url, partitions=3)
        self._broker, self._name = broker, unique()
        self.policy = Policy(routes=(Route("*", self._name),))

    def received(self):
        return [json.loads(message.value()) for message in self._broker.read(self._name)]

    def refuse(self):
        self._broker.create(self._name, 3, {"max.message.bytes": "2000"})
        return random.Random(1).randbytes(3000).hex()

    def relent(self):
        self._broker.alter(self._name, "max.message.bytes", 100_000)


class TestKafka(StreamContract):
    @pytest.fixture
    def destination(self, broker):
        return Topic(broker)


def test_a_refused_differential_topic_is_held_and_then_completed(broker, track, name):
    feed, topic = (
        Feed(track, Destination(broker.url, format="differential", topic_prefix=name)),
        f"{name}.{ORDERS}",
    )
    broker.create(topic, 1, {"cleanup.policy": "compact"})
    feed.commit(ORDERS, ITEMS)
    feed.send()
    assert list(feed.plans.refused()) == [("main", ORDERS)]
    assert broker.read(f"{name}.{ITEMS}") and not broker.read(topic)
    broker.alter(topic, "cleanup.policy", "delete")
    begin(feed.journal, feed.spec)
    feed.send()
    assert not feed.plans.refused()
    assert sum(b'"diff"' in message.value() for message in broker.read(topic)) == 1
