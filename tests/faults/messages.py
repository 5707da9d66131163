"""Outlets of messages, as other programs read them. `tables` describes what a destination has."""

import json
from contextlib import closing
from pathlib import Path

from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tailrace.sandbox.kafka import KafkaServer
from tailrace.sandbox.ports import free_port
from tailrace.sandbox.process import HOST
from tests.faults.load import TABLES
from tests.faults.replay import Replay
from tests.faults.servers import Wired
from tests.web import WebServer

_DEBEZIUM = {"decimals": "string", "schema_topic": False}


class _Messages:
    servers = ()

    def __init__(self):
        self.replay = Replay()

    def rows(self, table, columns):
        return self.replay.rows[table]


class _Topics(_Messages):
    """Exactly once. One consumer reads all through the campaign, so it has its own faults to survive."""

    def __init__(self, place, address):
        super().__init__()
        settings = {"bootstrap.servers": address, "group.id": "campaign", "log_level": 0}
        settings |= {"enable.auto.commit": False, "enable.partition.eof": True, "fetch.wait.max.ms": 50}
        settings |= {"reconnect.backoff.max.ms": 500, "topic.metadata.refresh.interval.ms": 1000}
        settings |= {"isolation.level": "read_committed", "auto.offset.reset": "error"}
        self._consumer = place.stack.enter_context(closing(Consumer(settings)))
        topics = (f"main.{place.stage.table(table)}" for table in TABLES)
        self._consumer.assign([TopicPartition(topic, 0, OFFSET_BEGINNING) for topic in topics])

    def look(self):
        while messages := self._consumer.consume(10_000, 0.05):
            for message in messages:
                if message.error() is None:
                    self.replay.debezium(json.loads(message.value() or "null"))
                elif message.error().code() == KafkaError._PARTITION_EOF:
                    yield from self.replay.total(message.topic())


class Kafka(_Topics):
    def __init__(self, place):
        server = place.stack.enter_context(closing(KafkaServer()))
        self.servers = (wired := Wired(place.stack, "Kafka", server),)
        listeners = (f"{name}://{wired.through(address)}" for name, address in server.addresses.items())
        server.settings["advertised.listeners"] = ",".join(listeners)
        server.start()
        address = wired.through(server.address)
        self.config = {"url": f"kafka://{address}", **_DEBEZIUM}
        super().__init__(place, address)


class Gateway(_Topics):
    config = None

    def __init__(self, place):
        place.serve = {"listen": f"{HOST}:{free_port()}", **_DEBEZIUM}
        super().__init__(place, place.serve["listen"])


class Files(_Messages):
    def __init__(self, place):
        super().__init__()
        self._folder, self._read = Path(place.root) / "files", set()
        self.config = {"url": f"files:{self._folder}", **_DEBEZIUM}

    def look(self):
        for path in sorted(set(self._folder.glob("*/*.jsonl")) - self._read):
            self._read.add(path)
            for line in path.read_text().splitlines():
                self.replay.debezium(json.loads(line))
            yield from self.replay.total(path.parent.name)


class _Posts(_Messages):
    """At least once."""

    def __init__(self, place, name):
        super().__init__()
        self._server = place.stack.enter_context(WebServer())
        self.servers = (wired := Wired(place.stack, name, None, self._server.server_port),)
        self._url = wired.through(self._server.url)

    def _bodies(self):
        while self._server.requests:
            request = self._server.requests.pop(0)
            if len(request.body) == int(request.headers["content-length"]):  # or it was cut off
                yield json.loads(request.body)


class Webhook(_Posts):
    """A transaction may span requests, so there is no state that must be whole."""

    def __init__(self, place):
        super().__init__(place, "the webhook")
        self.config = {"url": self._url, **_DEBEZIUM}

    def look(self):
        for message in (message for body in self._bodies() for message in body["messages"]):
            _, table, number = message["id"].split(":")
            if self.replay.is_new(table.rpartition(".")[2], int(number), message):
                self.replay.debezium(message["value"])
        return ()


class Producer(_Posts):
    def __init__(self, place):
        super().__init__(place, "the producer's server")
        self.config = {"python": "tests.faults.producer:Poster", "options": {"url": self._url}}

    def look(self):
        for id, changes in (transaction for body in self._bodies() for transaction in body):
            new = [
                (table, *rest) for table, number, *rest in changes if self.replay.is_new(table, number, rest)
            ]
            for change in new:
                self.replay.apply(*change)
            if id and any(change[0] == "accounts" for change in new):
                yield self.replay.balance


class Stdout(_Messages):
    """At least once, and an instance that is killed may leave half a line."""

    def __init__(self, place):
        super().__init__()
        self.config, self._file, self._at = {"url": "stdout", "format": "flat"}, place.stdout, 0

    def look(self):
        with self._file.open("rb") as file:
            file.seek(self._at)
            for line in (line for line in file if line.endswith(b"\n")):
                self._at += len(line)
                if line.endswith(b"}\n"):
                    value = json.loads(line, parse_float=str)
                    table = next(table for table, columns in TABLES.items() if columns[-1] in value)
                    if self.replay.is_new(table, value["__id"], line):
                        self.replay.flat(table, value)
        return ()
