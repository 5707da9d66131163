"""An outbox on real servers: examples/outbox, holds, Kafka, and Debezium's own router."""

import json
from dataclasses import replace

import pytest

from tailrace import config
from tailrace.cli.setup import orders
from tailrace.model.outbox import Outbox
from tailrace.model.spec import SinkSpec
from tailrace.model.style import Style
from tailrace.sandbox.process import HOST
from tests.examples.running import EXAMPLES
from tests.formats.debezium.peer import debezium
from tests.gateway.support import Gateway
from tests.harness import Follower
from tests.kafka import unique
from tests.postgres import VERSIONS, Database, shared_server
from tests.sending import send_due
from tests.streams import records

EXAMPLE = EXAMPLES / "outbox"
OUTBOX = Outbox(("outbox",))


def script(name):
    return [statement for statement in (EXAMPLE / name).read_text().split(";") if statement.strip()]


def insert(id, aggregate="order", payload="'{\"a\": 1}'"):
    return f"INSERT INTO outbox VALUES ('{id}', '{aggregate}', 'k{id}', 'Placed', {payload})"


def fleeting(id):
    return "BEGIN", insert(id), f"DELETE FROM outbox WHERE id = '{id}'", "COMMIT"


def sent(follower, outbox=OUTBOX):
    found = records(follower.track, Style("outbox", outbox=outbox))
    return [int(record["headers"][0]["value"]) for record in found]


def test_the_example(shop, tmp_path, monkeypatch):
    monkeypatch.setenv("SOURCE_URL", shop.url)
    monkeypatch.setenv("OUTPUT", str(tmp_path))
    settings = config.load(EXAMPLE / "tailrace.yaml")
    shop.run(*script("schema.sql"))
    with Follower(tmp_path / "journal", shop.url, outboxes=orders(settings).sources[0].outboxes) as follower:
        shop.run(*script("order.sql"))  # while the outbox is still held for its snapshot
        follower.settle()
    send_due(follower.journal, replace(settings.sinks[0], owner=follower.journal.id))
    (file,) = (tmp_path / "events").glob("*/*.jsonl")
    event = json.loads(file.read_text())
    assert file.parent.name == event["topic"] == "outbox.event.order"
    assert (event["key"], event["payload"]) == ("7", {"order": 7, "total": "19.90"})
    with Gateway(follower.journal, outbox=settings.serve.outbox) as gateway, gateway.client() as client:
        (record,) = client.read("outbox.event.order")
    assert (record.key, json.loads(record.value)) == (b"7", event["payload"])
    assert record.headers == [("id", event["headers"]["id"].encode()), ("eventType", b"OrderPlaced")]


@pytest.mark.parametrize("key", ["PRIMARY KEY", "NOT NULL"])
@pytest.mark.parametrize("truncates", [False, True])
def test_a_snapshot_and_a_repair_send_each_event_once(shop, tmp_path, key, truncates):
    def meanwhile(*statements):
        waiting = [statements]
        follower.cluster.between = lambda label: shop.run(*(waiting.pop() if waiting else ()))

    table, emptied = shop.table("outbox"), ["TRUNCATE outbox"] * truncates
    shop.run(script("schema.sql")[1].replace("PRIMARY KEY", key))
    with Follower(tmp_path, shop.url, outboxes=("outbox",)) as follower:
        shop.run(*fleeting(1))
        meanwhile(insert(2), *fleeting(3), *emptied, insert(4), *fleeting(5))
        follower.settle()
        assert sorted(sent(follower)) == [1, 2, 3, 4, 5]
        shop.run(insert(6), "SET sql_log_bin = 0", insert(7), "DELETE FROM outbox WHERE id = '4'")
        meanwhile(*fleeting(8), insert(9), "DELETE FROM outbox WHERE id = '6'")
        follower.repair(table)
        assert sorted(sent(follower)) == list(range(1, 10))
        assert sorted(follower.rows(table).elements()) == sorted(shop.run("SELECT * FROM outbox"))


def test_kafka_gets_events_with_their_keys_and_headers(shop, broker, tmp_path):
    stem = unique()
    shop.run(*script("schema.sql"), insert(1), insert(2, "user", "NULL"))
    options = {"outbox": {"tables": ["outbox"], "topic": stem + ".{aggregatetype}"}}
    with Follower(tmp_path, shop.url) as follower:
        follower.settle()
        shop.run(*fleeting(3))
        follower.settle()
    send_due(follower.journal, SinkSpec("out", broker.url, options=options, owner=follower.journal.id))
    found = [m for name in ("order", "user") for m in broker.read(f"{stem}.{name}")]
    assert sorted((m.key(), m.value(), m.headers()) for m in found) == [
        (f"k{id}".encode(), None if id == 2 else b'{"a": 1}', [("id", str(id).encode())]) for id in (1, 2, 3)
    ]


@pytest.mark.campaign
def test_debeziums_router_makes_the_same_events(tmp_path):
    """On PostgreSQL, whose log has only the key of a deleted row."""
    placement = "transforms.outbox.table.fields.additional.placement"
    cases = {
        "plain": (OUTBOX, {}),
        "headers": (
            Outbox(("outbox",), "by.{type}", "id", headers=(("id", "id"), ("kind", "aggregatetype"))),
            {
                "transforms.outbox.route.by.field": "type",
                "transforms.outbox.route.topic.replacement": "by.${routedByValue}",
                "transforms.outbox.table.field.event.key": "id",
                placement: "aggregatetype:header:kind",
            },
        ),
        "envelope": (
            Outbox(("outbox",), envelope=(("eventType", "type"),)),
            {placement: "type:envelope:eventType", "transforms.outbox.table.expand.json.payload": "true"},
        ),
    }

    def own(headers):
        return {name: value for name, value in headers.items() if not name.startswith("__debezium.context.")}

    def plain(form, text):
        value = form and json.loads(form[0])["payload"]
        return value.encode() if text and value is not None else value

    with Database.create(shared_server(VERSIONS[-1])) as db:
        db.run(script("schema.sql")[1].replace("CHAR(36)", "TEXT").replace("JSON", "TEXT"), insert(1))
        shared = {
            "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
            "database.hostname": HOST,
            "database.port": db.server.port,
            "database.dbname": db.name,
            "database.user": "postgres",
            "database.password": "",
            "database.sslmode": "disable",
            "plugin.name": "pgoutput",
            "message.prefix.exclude.list": "tailrace",
            "provide.transaction.metadata": "false",
            "transforms": "outbox",
            "transforms.outbox.type": "io.debezium.transforms.outbox.EventRouter",
        }
        engines = {
            n: shared | more | {"slot.name": n, "publication.name": n} for n, (_, more) in cases.items()
        }
        with debezium(tmp_path, engines) as peer, Follower(tmp_path / "journal", db.url) as follower:
            follower.settle()
            for name in cases:
                peer.wait(name, len)
            db.run(*fleeting(2), insert(3, "user", "NULL"), insert(4, payload="'not JSON'"))
            db.run(
                insert(5, payload="''"), "UPDATE outbox SET type = 'Sent'", "DELETE FROM outbox", insert(6)
            )
            follower.settle()
            for name, (outbox, _) in cases.items():
                peer.wait(name, lambda found: len(found) >= 6)
                raw = not outbox.envelope
                theirs = [
                    (r["topic"], plain(r["key"], True), plain(r["value"], raw), own(r["headers"]))
                    for r in peer.records(name)
                ]
                assert theirs == [
                    (
                        r["topic"],
                        r["key"],
                        r["value"] if raw else json.loads(r["value"]),
                        {header["key"]: header["value"] for header in r["headers"]},
                    )
                    for r in records(follower.track, Style("outbox", outbox=outbox))
                ]
