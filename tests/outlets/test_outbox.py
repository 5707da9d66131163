"""An outbox's rows as events, in each kind of outlet."""

import json
import sys
from datetime import datetime
from types import SimpleNamespace

import pytest

from tailrace import config
from tailrace.config import Config
from tailrace.gateway import events as scouting
from tailrace.journal.planner import Reload
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Request, Resume
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError
from tailrace.model.outbox import Outbox
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.style import Style
from tailrace.plugins import open_stream
from tests.gateway.support import Feed, Gateway, take
from tests.journal.history import History
from tests.memory import SCHEMA, TABLE, changes
from tests.outlets.rig import Rig
from tests.sending import send_due
from tests.streams import records
from tests.web import WebServer

BOX, OTHER_BOX = TableId("db", "outbox"), TableId("db2", "outbox")
NAMES = ("id", "aggregatetype", "aggregateid", "type", "payload")
EVENT = Schema.of([Column(name, "string", "text") for name in NAMES], ["id"])
OUTBOX = Outbox(("outbox",))


def row(id, aggregate="order", key="7", payload='{"a": 1}'):
    return str(id), aggregate, key, "Placed", payload


def written(*images, table=BOX):
    return changes(*((op, *values) for op, values in images), table=table, schema=EVENT)


def inserted(*rows, table=BOX):
    return written(*((Op.INSERT, values) for values in rows), table=table)


def seen(found):
    return [(r["topic"], r["key"], r["value"], {h["key"]: h["value"] for h in r["headers"]}) for r in found]


def ids(found):
    return [int(headers["id"]) for *_, headers in seen(found)]


def loaded(tmp_path, text):
    (tmp_path / "t.yaml").write_text(f"source: mysql://u@127.0.0.1/db\n{text}\n")
    return config.load(tmp_path / "t.yaml")


@pytest.fixture
def rig(tmp_path):
    rig = Rig(tmp_path, Style("outbox", outbox=OUTBOX))
    rig.send(*(events.Found(table, EVENT, empty=True) for table in (BOX, OTHER_BOX)))
    return rig


def test_only_inserts_are_events(rig):
    rig.send(
        events.Found(TABLE, SCHEMA, empty=True),
        changes((Op.INSERT, 1, "private", 0)),
        written((Op.INSERT, row(1)), (Op.DELETE, row(1)), (Op.INSERT, row(2, "user", None, None))),
        written((Op.BEFORE, row(2)), (Op.AFTER, row(3)), (Op.INSERT, row(4, payload=""))),
    )
    assert seen(rig.sink.records) == [
        ("outbox.event.order", b"7", b'{"a": 1}', {"id": b"1"}),
        ("outbox.event.user", None, None, {"id": b"2"}),
        ("outbox.event.order", b"7", b"", {"id": b"4"}),
    ]
    assert [(r["number"], r["spread"] is None) for r in rig.sink.records] == [
        (0, True),
        (4, False),
        (10, True),
    ]


def test_columns_of_any_type_make_topics_keys_headers_and_envelopes(track):
    kinds = {"n": "int64", "raw": "binary", "at": "timestamp", "note": "string"}
    schema = Schema.of([Column(name, kind, kind) for name, kind in kinds.items()], ["n"])
    History(track).write(
        1,
        events.Found(BOX, schema, empty=True),
        changes(
            (Op.INSERT, 5, b"\xff\0", datetime(2026, 1, 2, 3), 'é"'),
            (Op.INSERT, 6, None, None, None),
            table=BOX,
            schema=schema,
        ),
    )
    headers = (("id", "raw"), ("at", "at"), ("note", "note"))
    plain = Outbox(("*",), "t{n}.{n}", "n", "raw", headers)
    assert seen(records(track, Style("outbox", outbox=plain))) == [
        ("t5.5", b"5", b"\xff\0", {"id": b"/wA=", "at": b"2026-01-02T03:00:00", "note": 'é"'.encode()}),
        ("t6.6", b"6", None, {"id": None, "at": None, "note": None}),
    ]
    wrapped = Outbox(("*",), "fixed", "raw", "note", headers, (("count", "n"),))
    assert [(r["key"], json.loads(r["value"])) for r in records(track, Style("outbox", outbox=wrapped))] == [
        (b"\xff\0", {"payload": 'é"', "count": 5}),
        (None, {"payload": None, "count": 6}),
    ]


def test_a_payload_is_embedded_only_if_it_is_a_json_document(track):
    documents = {' {"a":\n [1, "x y"]} ': {"a": [1, "x y"]}, "[]": []}
    texts = [None, "", "42", "{oops", "[NaN]", "{}\n{}", '{"a": "\n"}', "[" * 100_000]
    rows = (row(id, payload=text) for id, text in enumerate([*documents, *texts]))
    History(track).write(1, events.Found(BOX, EVENT, empty=True), inserted(*rows))
    values = [r["value"] for r in records(track, Style("outbox-json", outbox=OUTBOX))]
    assert [json.loads(value)["payload"] for value in values] == [*documents.values(), *texts]
    assert not any(b"\n" in value for value in values)


@pytest.mark.parametrize("aggregate", [None, "order line", "../up", "é", "a\n", "x" * 240])
def test_a_value_that_is_no_topic_holds_its_table_until_there_is_one(rig, aggregate):
    rig.send(inserted(row(1), row(2, aggregate), row(3)), inserted(row(4), table=OTHER_BOX))
    (hold,) = rig.plans.held_after(rig.plans.last()[0].number).tables
    assert ids(rig.sink.records) == [1, 4] and hold.table == BOX
    assert f"aggregatetype = {repr(aggregate[:60]) if aggregate else 'NULL'}" in hold.cause
    rig.sink.style = Style("outbox", outbox=Outbox(("outbox",), "all"))
    rig.plans.reloads.send(Reload("main", BOX))
    rig.send()
    assert ids(rig.sink.records) == [1, 4, 2, 3]


@pytest.mark.parametrize(
    ("key", "value"), [("topic", "{x}"), ("key", "x"), ("payload", "x"), ("headers", (("id", "x"),))]
)
def test_a_missing_column_holds_its_table(rig, key, value):
    rig.sink.style = Style("outbox", outbox=Outbox(("outbox",), **{key: value}))
    rig.send(inserted(row(1)))
    (hold,) = rig.plans.held_after(rig.plans.last()[0].number).tables
    assert not rig.sink.records and hold.cause == "this outbox has no column x"
    assert f"set '{key}'. Its columns: id, aggregatetype" in hold.remedy


@pytest.mark.parametrize(
    ("snapshots", "sent", "held"),
    [("first", [1, 2, 3], True), ("all", [1, 2, 3, 2, 4], False), ("none", [3, 4], False)],
)
def test_rows_that_are_read_again_are_never_sent_unasked(tmp_path, snapshots, sent, held):
    rig = Rig(tmp_path, Style("outbox", outbox=Outbox(("outbox",), snapshots=snapshots)))
    history = History(Track(rig.journal, "main"))
    history.snapshot(2, [row(1)], [row(2)], schema=EVENT, table=BOX)
    history.write(3, inserted(row(3)), events.Unreadable(BOX, "its key changed"))
    state = history.scribe.state
    read = next(p for p in history.track.delivered(0, state.sequence)[BOX] if p.number == 2)
    groups = (Group((Piece(BOX, EVENT.id, 1, truncate=True),)), Group((read,)))
    again = Resume(BOX, state.tables[BOX].epoch, state.sequence, state.sequence, groups)
    history.write(4, requests=[Request(resume=(again,))])
    history.write(5, inserted(row(4)))
    rig.send()
    holds = rig.plans.held_after(rig.plans.last()[0].number).tables
    assert ids(rig.sink.records) == sent
    assert ["read again in full" in hold.cause for hold in holds] == [True] * held


def test_each_kind_of_sink_gets_the_whole_event(tmp_path, track, capfd, monkeypatch):
    got = []

    class Producer:
        open = flush = close = lambda *_: None

        def write(self, transaction):
            got.extend(message for change in transaction for message in change.messages)

    monkeypatch.setitem(sys.modules, "outbox_taker", SimpleNamespace(Producer=Producer))
    monkeypatch.setattr(sys, "path", list(sys.path))
    History(track).write(
        1,
        events.Found(BOX, EVENT, empty=True),
        events.Found(TABLE, SCHEMA, empty=True),
        changes((Op.INSERT, 1, "private", 0)),
        written((Op.INSERT, row(1)), (Op.DELETE, row(1))),
    )
    with WebServer() as web:
        places = {"out": "url: stdout", "hook": f"url: '{web.url}'", "own": "python: 'outbox_taker:Producer'"}
        sinks = ", ".join(f"{name}: {{{place}, outbox: outbox}}" for name, place in places.items())
        for sink in loaded(tmp_path, f"sinks: {{{sinks}}}").owned_by(track.journal.id).sinks:
            send_due(track.journal, sink)
    event = {"topic": "outbox.event.order", "key": "7", "headers": {"id": "1"}, "payload": {"a": 1}}
    assert json.loads(capfd.readouterr().out) == event
    assert [json.loads(request.body)["messages"] for request in web.requests] == [
        [{"id": "main:db.outbox:0", "topic": "outbox.event.order", "key": "7", "value": event}]
    ]
    assert [(m.topic, m.key, m.value, m.headers) for m in got] == [
        ("outbox.event.order", b"7", b'{"a": 1}', {"id": b"1"})
    ]


def test_the_gateway_finds_topics_as_rows_name_them(tmp_path, monkeypatch):
    def offsets(topic, partition=0):
        return [
            (r.offset, int(dict(r.headers)["id"])) for r in client.read(f"outbox.event.{topic}", partition)
        ]

    monkeypatch.setattr(scouting, "_NOTE_EVERY", 4)
    feed = Feed(tmp_path)
    feed.write(*(events.Found(table, EVENT, empty=True) for table in (BOX, OTHER_BOX)))
    feed.write(inserted(row(1), table=OTHER_BOX))
    gateway = Gateway(feed.journal, "debezium-avro", outbox=OUTBOX)
    with gateway, gateway.client() as client, gateway.consumer() as consumer:
        feed.write(written((Op.INSERT, row(2, "user")), (Op.INSERT, row(3)), (Op.DELETE, row(3))))
        for id in range(4, 14):
            feed.write(inserted(row(id, "user")))
        consumer.subscribe(["outbox.event.user"])
        first = take(consumer, 11)[0]
        assert (first.key(), first.value(), first.headers()) == (b"7", b'{"a": 1}', [("id", b"2")])
        assert (offsets("order"), offsets("order", 1)) == ([(0, 1)], [(2, 3)])
        assert "main.db.t" in client.topics()
        assert not [subject for subject in gateway.get("/subjects")[1] if "event" in subject]

    searched, topics = [], scouting.Scout._topics
    monkeypatch.setattr(scouting.Scout, "_topics", lambda *a: searched.append(a) or topics(*a))
    with gateway, gateway.client() as client:  # the partitions keep their order, with little reading
        assert (offsets("order"), offsets("order", 1)) == ([(0, 1)], [(2, 3)]) and len(searched) < 4
        feed.write(inserted(row(14), row(15, "no topic"), row(16)))
        assert client.offset(-1, "outbox.event.order", 1).offset == 32
        assert client.fetch(26, "outbox.event.order", 1).records
        assert client.fetch(28, "outbox.event.order", 1).error_code
        assert [r.offset for r in client.read("outbox.event.order", 1, 30)] == [30]
    assert any("aggregatetype = 'no topic'" in line for line in gateway.said)


def test_the_gateway_keeps_events_out_of_a_tables_topic(tmp_path):
    feed = Feed(tmp_path)
    feed.write(events.Found(BOX, EVENT, empty=True), inserted(row(1, "main.db.t"), row(2, "..")))
    outbox = Outbox(("outbox",), "{aggregatetype}")
    with Gateway(feed.journal, outbox=outbox) as gateway, gateway.client() as client:
        assert client.topics() == {"main.db.t": -1, "main.db.outbox": -1}
    assert any("which is a table's topic" in line for line in gateway.said)


def test_settings_are_stored_and_read_back(tmp_path):
    full = "{tables: [a, b], topic: 'e.{t}', key: k, payload: p, headers: {id: n, x: y}, envelope: {e: f}"
    settings = loaded(
        tmp_path, f"sink: {{url: stdout, outbox: &o {full}, snapshots: none}}}}\nserve: {{outbox: *o}}"
    )
    wanted = Outbox(("a", "b"), "e.{t}", "k", "p", (("id", "n"), ("x", "y")), (("e", "f"),), "none")
    assert settings.outboxes() == [wanted, wanted]
    assert Config.from_json(json.loads(json.dumps(settings.to_json()))) == settings


@pytest.mark.parametrize(
    ("sink", "words"),
    [
        ("url: 'delta:x', outbox: a", "only to a sink of messages"),
        ("url: stdout, outbox: null", "No table is named"),
        ("url: stdout, outbox: {table: a}", "Did you mean 'tables'"),
        ("url: stdout, outbox: {tables: a, topic: 'a b'}", "up to 249"),
        ("url: stdout, outbox: {tables: a, topic: 'a.{b'}", "up to 249"),
        ("url: stdout, outbox: {tables: a, topic: 'e.${routedByValue}'}", "column's name in braces"),
        ("url: stdout, outbox: {tables: a, headers: [type]}", "Expected 'key: value' lines"),
        ("url: stdout, outbox: {tables: a, headers: {type: null}}", "No column is named"),
        ("url: stdout, outbox: {tables: a, envelope: {payload: b}}", "has the payload there"),
        ("url: stdout, outbox: a, format: flat", "'format' does not apply"),
        ("url: stdout, outbox: a, route: {to: b}", "'route' does not apply"),
        ("url: stdout, outbx: a", "Did you mean 'outbox'"),
    ],
)
def test_wrong_settings_are_refused(tmp_path, sink, words):
    with pytest.raises(ConfigError, match=words):
        open_stream(loaded(tmp_path, f"sink: {{{sink}}}").sinks[0])
