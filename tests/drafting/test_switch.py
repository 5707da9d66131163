"""The real Debezium or Maxwell is stopped under load, imported, and followed by Tailrace."""

import json
from pathlib import Path

import javaproperties
import pytest

from tailrace.sandbox.bank import Bank
from tailrace.sandbox.mysql import new_stage
from tailrace.sandbox.process import HOST
from tests.formats.debezium.peer import debezium
from tests.formats.real_maxwell import MYSQL, real_maxwell
from tests.harness import eventually
from tests.kafka import unique
from tests.pipeline.crash import DeltaLake
from tests.postgres import Database, shared_server

pytestmark = [pytest.mark.campaign, pytest.mark.timeout(1200)]


@pytest.fixture(params=["mysql", "mysql_gtid", "postgres"])
def database(request):
    """A stage, and the settings with which Debezium reads it."""
    common = {"database.hostname": HOST, "database.password": ""}
    if request.param == "postgres":
        with Database.create(shared_server("18")) as own:
            stage = own.server.stage(f"{own.name}_shop")
            yield (
                stage,
                common
                | {
                    "connector.class": "io.debezium.connector.postgresql.PostgresConnector",
                    "database.port": own.server.port,
                    "database.user": "postgres",
                    "database.dbname": stage.database,
                    "plugin.name": "pgoutput",
                },
            )
            own.server.run("SELECT pg_drop_replication_slot('debezium')")
        return
    server = request.getfixturevalue(request.param)
    stage = new_stage(server, unique("shop"))
    yield (
        stage,
        common
        | {
            "connector.class": "io.debezium.connector.mysql.MySqlConnector",
            "database.port": server.port,
            "database.user": "root",
            "database.ssl.mode": "disabled",
            "database.server.id": 77,
            "database.include.list": stage.database,
            "snapshot.locking.mode": "none",
        },
    )


def add_a_lake():
    path = Path("tailrace.yaml")
    path.write_text(path.read_text() + "  lake: delta:./lake\n")


def wait_for(bank, transactions):
    goal = bank.committed + transactions
    eventually(lambda: bank.committed > goal)


def change(value):
    payload = json.loads(value)["payload"]
    row = payload["after"] or {"id": payload["before"]["id"]}
    return payload["source"]["table"], payload["op"], tuple(row.items())


def test_no_change_is_lost_after_debezium(database, tmp_path, run, broker):
    stage, settings = database
    prefix, tables = unique("erp"), ("accounts", "transfers")
    settings |= {
        "topic.prefix": prefix,
        "decimal.handling.mode": "string",
        "provide.transaction.metadata": "false",
    }
    offsets = {
        "offset.storage": "org.apache.kafka.connect.storage.FileOffsetBackingStore",
        "offset.storage.file.filename": tmp_path / "offsets.dat",
        "offset.flush.interval.ms": 500,
    }
    # A second Debezium is never stopped, and tells what the consumers should have got.
    witness = settings | {"database.server.id": 78, "slot.name": "witness", "publication.name": "witness"}
    for folder in ("old", "witness"):
        (tmp_path / folder).mkdir()

    def changes(records, table):
        own = [r for r in records if r["topic"].endswith(f".{table}") and r["value"]]
        return [change(record["value"][0]) for record in own]

    bank = Bank(stage, 2000, rest=0.01)
    with debezium(tmp_path / "witness", {"all": witness}) as whole:
        with debezium(tmp_path / "old", {"old": settings | offsets}) as old:
            for peer, name in ((whole, "all"), (old, "old")):
                peer.wait(name, lambda found: len(changes(found, "accounts")) == 2000)
            bank.__enter__()
            old.wait("old", lambda found: len(changes(found, "transfers")) > 300)
        try:  # it was killed, so it has sent more than its offsets say
            before = old.records("old", ended=True)
            wait_for(bank, 100)
            run("import", "old/old", "--sink", broker.url)
            add_a_lake()
            run("run", "--once")
            wait_for(bank, 100)
        finally:
            bank.__exit__(None, None, None)
        stage.run("INSERT INTO transfers VALUES (0, 0, 0, 0)")
        run("run", "--once")
        whole.wait("all", lambda found: changes(found, "transfers")[-1][2][0] == ("id", 0))
        expected = whole.records("all")

    for table in tables:
        (model, *_) = (r for r in before if r["topic"].endswith(f".{table}") and r["value"])
        messages = [message for message in broker.read(model["topic"]) if message.value()]
        theirs, ours, wanted = (
            changes(before, table),
            [change(m.value()) for m in messages],
            changes(expected, table),
        )
        assert theirs == wanted[: len(theirs)] and ours == wanted[-len(ours) :]
        assert len(theirs) < len(wanted) <= len(theirs) + len(ours) and "r" not in {op for _, op, _ in ours}
        for mine, its in ((messages[0].key(), model["key"][0]), (messages[0].value(), model["value"][0])):
            assert json.loads(mine)["schema"]["name"] == json.loads(its)["schema"]["name"]
        print(f"{table}: {len(wanted)} in all, {len(theirs)} by Debezium, {len(ours)} by Tailrace")
    assert "Verified 2 tables: no difference." in run("verify")
    # Until the silent snapshot is in, the lake has only the rows that have changed.
    totals = DeltaLake(tmp_path / "lake").totals(stage.table("accounts"))
    assert set(totals[totals.index(bank.total) :]) == {bank.total}


def test_no_change_is_lost_after_maxwell(mysql_server, run, broker):
    server = mysql_server(MYSQL)
    stage, topic = new_stage(server, unique("shop")), unique()
    stage.create("t", "id BIGINT PRIMARY KEY")
    stage.run("INSERT INTO t VALUES (0)")
    with real_maxwell(server) as lines:
        start = stage.run("SHOW MASTER STATUS")[0][1]
        stage.run("INSERT INTO t VALUES (1)")
        lines('"id":1')
        eventually(
            lambda: any(at > start for (at,) in stage.run("SELECT binlog_position FROM maxwell.positions"))
        )
    stage.run("INSERT INTO t VALUES (2)", "DELETE FROM t WHERE id = 0")
    settings = {
        "host": HOST,
        "port": str(server.port),
        "user": "root",
        "producer": "kafka",
        "kafka_topic": topic,
    }
    Path("config.properties").write_text(
        javaproperties.dumps(settings | {"kafka.bootstrap.servers": broker.server.address})
    )
    run("import", "config.properties")
    run("run", "--once")
    sent = [
        (each["type"], each["data"]["id"]) for each in (json.loads(m.value()) for m in broker.read(topic))
    ]
    assert sent[-2:] == [("insert", 2), ("delete", 0)] and sent[:-2] in ([], [("insert", 1)])
    run("verify")
