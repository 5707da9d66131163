import json
import random

import pytest

from tailrace.model.policy import Policy
from tailrace.model.routes import Route
from tests.kafka import unique
from tests.sinks.stream_contract import Destination, StreamContract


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
