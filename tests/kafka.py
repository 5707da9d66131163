"""A Kafka broker that all tests share, and what its administrator and its consumers do."""

import time
import uuid

import pytest
from confluent_kafka import Consumer, IsolationLevel, KafkaError, TopicPartition, admin

from tailrace.sandbox.kafka import KafkaServer
from tests.harness import eventually
from tests.servers import need


@pytest.fixture(scope="session")
def broker():
    with need(KafkaServer) as server:
        yield Broker(server)


def unique(stem="t"):
    return f"{stem}{uuid.uuid4().hex[:10]}"


class Broker:
    """Each change returns once it is in force."""

    def __init__(self, server):
        self.server, self.url = server, f"kafka://{server.address}"
        self.client = {"bootstrap.servers": server.address, "log_level": 0, "reconnect.backoff.ms": 20}
        self.admin = admin.AdminClient(self.client)

    def topics(self):
        """The number of partitions of each."""
        return {
            name: len(each.partitions) for name, each in self.admin.list_topics(timeout=60).topics.items()
        }

    def create(self, topic, partitions=1, config=None):
        _result(self.admin.create_topics([admin.NewTopic(topic, partitions, config=config or {})]))
        eventually(lambda: topic in self.topics())

    def config(self, topic):
        entries = _result(self.admin.describe_configs([admin.ConfigResource("topic", topic)]))
        return {name: entry.value for name, entry in entries.items()}

    def alter(self, topic, name, value):
        entry = admin.ConfigEntry(name, str(value), incremental_operation=admin.AlterConfigOpType.SET)
        resource = admin.ConfigResource("topic", topic, incremental_configs=[entry])
        _result(self.admin.incremental_alter_configs([resource]))
        eventually(lambda: self.config(topic)[name] == str(value))

    def add_user(self, name, password, bits=256):
        kind = admin.ScramCredentialInfo(admin.ScramMechanism[f"SCRAM_SHA_{bits}"], 4096)
        user = admin.UserScramCredentialUpsertion(name, kind, password.encode())
        _result(self.admin.alter_user_scram_credentials([user]))
        self.create(unique())  # the broker applies the controller's log in order

    def permit(self, user, kind, prefix, *operations, permission="ALLOW"):
        rules = [
            admin.AclBinding(kind, prefix, "PREFIXED", f"User:{user}", "*", operation, permission)
            for operation in operations
        ]
        for future in self.admin.create_acls(rules).values():
            future.result(60)
        self.create(unique())

    def read(self, topic):
        """What a `read_committed` consumer sees now, one partition after another."""
        settings = {"group.id": unique(), "enable.partition.eof": True, "enable.auto.commit": False}
        settings |= {"isolation.level": "read_committed", "fetch.wait.max.ms": 1}
        if not (left := self.topics().get(topic)):
            return []
        self._await_markers(topic, left)
        consumer, found = Consumer(self.client | settings), []
        try:
            consumer.assign([TopicPartition(topic, partition, 0) for partition in range(left)])
            while left:
                message = consumer.poll(60)
                if message.error() is None:
                    found.append(message)
                else:
                    assert message.error().code() == KafkaError._PARTITION_EOF
                    left -= 1
        finally:
            consumer.close()
        return sorted(found, key=lambda message: message.partition())

    def is_settled(self, topic, partitions=1):
        """Whether no transaction is open in it."""
        asked = {TopicPartition(topic, number): admin.OffsetSpec.latest() for number in range(partitions)}
        written, stable = (
            {
                at.partition: end.result(60).offset
                for at, end in self.admin.list_offsets(asked, **level).items()
            }
            for level in ({"isolation_level": each} for each in IsolationLevel)
        )
        return written == stable

    def _await_markers(self, topic, partitions):
        """A commit returns just before its markers are written."""
        deadline = time.monotonic() + 30
        while not self.is_settled(topic, partitions):
            assert time.monotonic() < deadline, f"a transaction was left open in {topic}"
            time.sleep(0.005)


def _result(futures):
    (future,) = futures.values()
    return future.result(60)
