import json
import random

import pytest

from tailrace.gateway import index
from tailrace.journal import writer
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema
from tailrace.model.style import Style
from tests import streams
from tests.gateway.support import OTHER, Feed, Gateway, decoded, take
from tests.memory import COLUMNS, SCHEMA, TABLE, changes

WIDER = Schema.of([*COLUMNS, Column("c", "int32", "int")], ["id"])
STYLE = Style(transaction_topic=True)


@pytest.mark.parametrize("topic", ["main", "main.transaction"])
def test_they_have_what_a_sink_gets_from_any_offset(feed, monkeypatch, topic):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 4)
    for number in range(24):
        feed.write(*(changes((Op.INSERT, 2 * number + i, "x", 0)) for i in range(2)))
        if number in (5, 17):  # and back again before the next checkpoint
            feed.write(events.Altered(TABLE, WIDER), events.Altered(TABLE, SCHEMA))
    feed.snapshot([1], OTHER)
    feed.insert([2], OTHER)
    wanted = [(r["key"], r["value"]) for r in streams.records(feed.track, STYLE) if r["topic"] == topic]
    with Gateway(feed.journal, "debezium", style=STYLE) as gateway, gateway.client() as client:
        records = client.read(topic)
        assert [(r.key, r.value) for r in records] == wanted and len(wanted) > 5
        for at in random.Random(topic).sample(range(len(records)), 5):
            later = client.read(topic, offset=records[at].offset + 1, most=1)
            assert [r.offset for r in later] == [r.offset for r in records[at + 1 :]]
            found = client.offset(records[at].timestamp, topic).offset
            assert client.read(topic, offset=found)[0].timestamp == records[at].timestamp


def test_each_track_has_a_partition_and_avro_has_its_schemas(tmp_path):
    feed = Feed(tmp_path, "main/a")
    Feed(tmp_path, "main/b", [OTHER])
    with Gateway(feed.journal, "debezium-avro", style=STYLE) as gateway, gateway.consumer() as consumer:
        consumer.subscribe(["main", "main.transaction"])
        assert sorted(message.partition() for message in take(consumer, 2)) == [0, 1]
        feed.insert([1])
        assert [decoded(gateway, m.value())["status"] for m in take(consumer, 2)] == ["BEGIN", "END"]
        assert "main.transaction-value" in gateway.get("/subjects")[1]


def test_the_schema_topic_is_read_without_the_segments_between_its_messages(feed, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 8)
    monkeypatch.setattr(index, "_STEP", 8)
    for key in range(200):
        feed.insert([key]) if key != 150 else feed.create(OTHER)
    read, footer = set(), Track._footer
    monkeypatch.setattr(Track, "_footer", lambda self, name: read.add(name) or footer(self, name))
    with Gateway(feed.journal, "debezium") as gateway, gateway.client() as client:
        assert [json.loads(r.value)["source"]["table"] for r in client.read("main")] == ["t", "other"]
    assert len(read) < 40
