import json
import random
import time
from collections import Counter

import pytest
from confluent_kafka import KafkaError, Producer, TopicPartition
from kafka.protocol.metadata import FindCoordinatorRequest, MetadataRequest

from tailrace.formats.encoder import Encoder
from tailrace.gateway import gathering, index, lanes, limits
from tailrace.gateway.schemas import Schemas
from tailrace.gateway.wire import Code
from tailrace.journal import writer
from tailrace.journal.stretches import Stretches
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.routes import Route
from tailrace.model.schema import TableId
from tailrace.model.stream import Refused
from tailrace.model.style import Style
from tests import streams
from tests.gateway.support import OTHER, TOPIC, Feed, Gateway, batches, fetch_request, ids, take
from tests.memory import TABLE, rows, transaction


def at_random(feed, chance, segments, tables):
    for number in range(segments):
        pieces, order = [], 0
        for table in chance.sample(tables, chance.randint(1, len(tables))):
            images = []
            for key in (chance.randrange(50) for _ in range(chance.randint(1, 6))):
                moved = [(Op.BEFORE, key, "a", 0), (Op.AFTER, key + chance.randrange(2), "b", number)]
                images += chance.choice([[(Op.INSERT, key, None, 1)], [(Op.DELETE, key, "é", 2)], moved])
            pieces.append(rows(*images, table=table, order=order))
            order += len(images)
        truncated = [events.Truncated(tables[0], transaction("t"))] * (chance.random() < 0.1)
        feed.write(events.Changes(pieces, transaction(str(number))), *truncated)


def counted(function, calls):
    return lambda *arguments, **options: calls.update([function.__name__]) or function(*arguments, **options)


def expected(feed, style, topic=TOPIC):
    return [
        (r["number"], r["key"], r["value"], [(h["key"], h["value"]) for h in r["headers"] or ()])
        for r in streams.records(feed.track, style, Schemas(feed.journal.store))
        if r["topic"] == topic and r["number"] is not None
    ]


@pytest.mark.parametrize("images", [3, 4096], ids=["cut", "joined"])
@pytest.mark.parametrize("format", ["flat", "maxwell", "debezium", "debezium-avro"])
def test_any_offset_and_limit_gives_the_records_that_a_sink_gets(feed, monkeypatch, format, images):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 5)
    monkeypatch.setattr(lanes, "_RUN_IMAGES", images)
    chance = random.Random(format)
    feed.create(OTHER)
    at_random(feed, chance, 18, [TABLE, OTHER])
    with Gateway(feed.journal, format) as gateway, gateway.client() as client:
        wanted = expected(feed, gateway.spec.style)
        for offset in [0, *chance.sample(range(wanted[-1][0]), 12)]:
            got = client.read(offset=offset, most=chance.choice([1, 700, 1 << 20]))
            assert [(r.offset, r.key, r.value, r.headers) for r in got] == [
                w for w in wanted if w[0] >= offset
            ]


def test_a_backlog_of_many_tables_is_loaded_once_and_encoded_in_few_calls(feed, monkeypatch):
    tables = [TableId("db", f"t{number}") for number in range(5)]
    feed.create(*tables)
    for key in range(40):
        pieces = [rows((Op.INSERT, key, "x", 0), table=table, order=at) for at, table in enumerate(tables)]
        feed.write(events.Changes(pieces, transaction(str(key))))
    style, calls = Style(transaction_topic=True), Counter()
    wanted = {f"main.{table}": expected(feed, style, f"main.{table}") for table in tables}
    monkeypatch.setattr(gathering, "_ABREAST", 10)
    monkeypatch.setattr(gathering, "_SECONDS", 60)
    monkeypatch.setattr(lanes, "_JOIN_SECONDS", 60)
    for kind, name in (Encoder, "encode"), (Stretches, "load"):
        monkeypatch.setattr(kind, name, counted(getattr(kind, name), calls))
    with Gateway(feed.journal, "debezium", style=style) as gateway, gateway.client() as client:
        answer = client.ask(fetch_request([(topic, [(0, 0, 1 << 20)]) for topic in wanted]))
    for topic in answer.responses:
        got = [r for batch in batches(topic.partitions[0]) for r in batch]
        assert [(r.offset, r.key, r.value, r.headers) for r in got] == wanted.pop(topic.topic)
    assert (wanted, calls) == ({}, {"load": 40, "encode": 20})


@pytest.mark.parametrize(("name", "position"), [("rdkafka", 3), ("materialize-local-u1-u2", 4)])
def test_librdkafka_follows_the_journal_and_comes_to_its_end(feed, served, name, position):
    feed.insert([1, 2])
    with served.consumer(enable_partition_eof=True, client_id=name) as consumer:
        consumer.subscribe([TOPIC])
        first = take(consumer, 2)
        assert [(m.offset(), m.key()) for m in first] == [(0, b'{"id":1}'), (2, b'{"id":2}')]
        assert consumer.poll(30).error().code() == KafkaError._PARTITION_EOF
        lane = TopicPartition(TOPIC, 0)
        assert consumer.position([lane])[0].offset == position
        assert consumer.get_watermark_offsets(lane) == (0, 4)
        assert consumer.commit(asynchronous=False)[0].offset == position
        feed.insert([3])
        assert ids(take(consumer, 1)) == [3]


def test_a_large_piece_is_encoded_once_and_served_within_the_limits(feed, served, client, monkeypatch):
    encoded, encode = [], Encoder.encode
    monkeypatch.setattr(
        Encoder,
        "encode",
        lambda self, s, **kw: encoded.append(len(s.strands[0].images)) or encode(self, s, **kw),
    )
    feed.insert(range(20_000), text="x" * 100)
    offset, count = 0, 0
    assert client.offset().offset == 40_000
    while offset < 40_000:
        answer = client.fetch(offset, most=100_000)
        assert 0 < len(answer.records) <= 100_000
        for batch in batches(answer):
            offset, count = batch.last_offset + 1, count + batch.records_count
    assert count == sum(encoded) == 20_000
    assert ids(client.read(offset=39_996)) == [19_998, 19_999]
    assert sum(encoded) == 20_000


def test_only_the_first_record_of_an_answer_may_exceed_its_limit(feed, client):
    feed.create(OTHER)
    for table in TABLE, OTHER:
        feed.insert([1, 2], table, "x" * 5000)
    client.offset()
    request = fetch_request([(TOPIC, [(0, 0, 9000)]), ("main.db.other", [(0, 0, 9000)])], most=100)
    first, second = (topic.partitions[0] for topic in client.ask(request).responses)
    assert ([len(list(batch)) for batch in batches(first)], second.records) == ([1], b"")


def test_a_fetch_waits_for_its_least_bytes(feed, client):
    request = fetch_request([(TOPIC, [(0, 0, 1 << 20)])], wait=30_000, least=3000)
    client.send(request)
    for key in 1, 2:
        feed.insert([key], text="x" * 2000)
        time.sleep(0.05)
    answer = client.receive(request).responses[0].partitions[0]
    assert ids(r for batch in batches(answer) for r in batch) == [1, 2]


def test_what_is_not_there_is_an_error(feed, client):
    feed.insert([1])
    assert client.fetch(2).error_code == Code.NONE  # though the gateway had yet to look
    assert [client.fetch(offset).error_code for offset in (-1, 3)] == [Code.OFFSET_OUT_OF_RANGE] * 2
    for where in {"topic": "main.db.none"}, {"partition": 1}, {"partition": -1}:
        assert client.fetch(0, **where).error_code == Code.UNKNOWN_TOPIC_OR_PARTITION
    feed.create(OTHER)
    assert client.topics("main.db.other", "none") == {"main.db.other": -1, "none": 3}


def test_a_time_leads_to_the_first_record_written_since(feed, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 4)
    feed.create(OTHER)
    for key in range(15):
        feed.insert([key], OTHER if key % 3 else TABLE)
        time.sleep(0.002)
    with Gateway(feed.journal) as gateway, gateway.client() as client:
        records = client.read()
        times = [round(footer.time * 1e6) // 1000 for footer in feed.track.footers(3, feed.track.head())]
        assert [record.timestamp for record in records] == times[::3]
        for when in {0, *times, *(each + 1 for each in times)}:
            found, later = (
                client.offset(when),
                [(r.offset, r.timestamp) for r in records if r.timestamp >= when],
            )
            assert (found.offset, found.timestamp) == (later[0] if later else (-1, -1))


def test_starting_and_seeking_read_few_segments(feed, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 8)
    monkeypatch.setattr(index, "_STEP", 8)
    feed.create(OTHER)
    for key in range(300):
        feed.insert([key], TABLE if key in (20, 170) else OTHER)
    read, footer = set(), Track._footer
    monkeypatch.setattr(Track, "_footer", lambda self, name: read.add(name) or footer(self, name))
    with Gateway(feed.journal) as gateway, gateway.client() as client:
        first, second = client.read()
        assert ids([first, second]) == [20, 170]
        assert client.offset(first.timestamp + 1).offset == second.offset
    assert len(read) < 50


def test_tables_that_share_a_topic_keep_their_partitions(tmp_path):
    first, second, third = (TableId(f"shop_{name}", "t") for name in "mza")
    style = Style(routes=(Route("shop_{tenant}.{table}", "all.{table}"),))
    feed = Feed(tmp_path, tables=[second, first])
    with Gateway(feed.journal, style=style) as one, one.client() as client:
        assert client.topics() == {"all.t": -2}
        Feed(tmp_path, "main/a", [third]).insert([7], third)
        feed.insert([5], first)
        feed.insert([6], second)
        with Gateway(feed.journal, style=style) as other, other.client() as rival:
            for each in client, rival:
                keys = [json.loads(each.read("all.t", partition)[0].key) for partition in range(3)]
                assert keys == [{"tenant": "m", "id": 5}, {"tenant": "z", "id": 6}, {"tenant": "a", "id": 7}]


def test_a_refused_change_stops_its_partition_there(feed, served, client, monkeypatch):
    def refusing(self, stretch, **options):
        (strand,) = stretch.strands
        if strand.table == TABLE and strand.number <= 4 < strand.number + 2 * len(strand.images):
            raise Refused("it cannot be written", "Mend it.", number=4)
        return encode(self, stretch, **options)

    encode = Encoder.encode
    monkeypatch.setattr(Encoder, "encode", refusing)
    feed.create(OTHER)
    feed.insert(range(4))
    feed.insert([4])
    feed.insert([9], OTHER)
    assert ids(client.read("main.db.other")) == [9]
    assert [[r.offset for r in batch] for batch in batches(client.fetch(0))] == [[0, 2]]
    for offset in 3, 4:
        assert client.fetch(offset).error_code == Code.KAFKA_STORAGE_ERROR
    assert served.said[1:] == [
        f"The gateway has stopped {TOPIC} (db.t of main) at offset 4: it cannot be written. Mend it."
    ]
    assert ids(client.read(offset=6)) == [3, 4]


def test_a_damaged_segment_is_named_and_never_passed(feed, served, client):
    for key in range(3):
        feed.insert([key])
    client.offset()
    path = feed.journal.store.root / feed.track.segment(4)
    good = path.read_bytes()
    path.write_bytes(good[:20] + b"damage" + good[26:])
    assert [[r.offset for r in batch] for batch in batches(client.fetch(0))] == [[0]]
    assert client.fetch(1).error_code == Code.KAFKA_STORAGE_ERROR
    assert path.name in served.said[-1]
    path.write_bytes(good)
    assert ids(client.read(offset=1)) == [1, 2]


def test_a_small_cache_changes_no_record(feed, monkeypatch):
    monkeypatch.setattr(limits, "CACHE_BYTES", 1)
    at_random(feed, random.Random(1), 6, [TABLE])
    with Gateway(feed.journal) as gateway, gateway.client() as client:
        got = [(r.offset, r.key, r.value, r.headers) for r in client.read()]
        assert got == expected(feed, gateway.spec.style)


def test_maxwells_bootstrap_markers_are_left_out(feed):
    feed.snapshot([1, 2], OTHER)
    with Gateway(feed.journal, "maxwell") as gateway, gateway.client() as client:
        got = [(record.offset, json.loads(record.value)["type"]) for record in client.read("main.db.other")]
    assert got == [(0, "bootstrap-insert"), (2, "bootstrap-insert")]


def test_a_write_is_refused(feed, served):
    outcomes, producer = [], Producer(served.settings())
    producer.produce(TOPIC, b"x", on_delivery=lambda error, _: outcomes.append(error.code()))
    producer.flush(30)
    assert outcomes == [KafkaError.TOPIC_AUTHORIZATION_FAILED]


def test_clients_are_told_the_advertised_address(feed):
    with Gateway(feed.journal, advertise="localhost:19") as gateway, gateway.client() as client:
        (broker,) = client.ask(MetadataRequest[1](topics=[])).brokers
        coordinator = client.ask(FindCoordinatorRequest[1](key="g"))
    assert (broker.host, broker.port) == (coordinator.host, coordinator.port) == ("localhost", 19)


def test_a_journal_on_an_object_store_is_served(s3):
    feed = Feed(f"{s3}/journal")
    feed.insert([1])
    gateway = Gateway(feed.journal)
    with gateway, gateway.consumer("g") as consumer:
        consumer.subscribe([TOPIC])
        assert ids(take(consumer, 1)) == [1]
        feed.insert([2])
        consumer.get_watermark_offsets(TopicPartition(TOPIC, 0))  # no capture task's lease tells of it
        assert ids(take(consumer, 1)) == [2]
    feed.insert([3])
    with gateway, gateway.consumer("g") as consumer:
        consumer.subscribe([TOPIC])
        assert ids(take(consumer, 1)) == [3]


def test_a_table_whose_name_becomes_anothers_topic_is_not_served(feed):
    first, second = TableId("db", "顧客"), TableId("db", "給与")
    for table in first, second:
        feed.create(table)
    with Gateway(feed.journal) as gateway, gateway.consumer() as consumer:
        assert list(consumer.list_topics(timeout=60).topics["main.db.__"].partitions) == [0]
    assert any("does not serve db." in line and "both become the topic" in line for line in gateway.said)
