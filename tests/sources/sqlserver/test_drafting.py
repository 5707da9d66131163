import json
from pathlib import Path
from urllib.parse import parse_qsl, unquote, urlsplit

import pytest

from tailrace import config

pytestmark = pytest.mark.usefixtures("own_environment")


def test_init(db, command):
    command("init", db.url())
    assert "ready, 1 table" in command("check").out


def test_an_import_reads_the_last_transaction_again(db, command, monkeypatch):
    db.run("INSERT INTO t VALUES (1, 'a')", "INSERT INTO t VALUES (2, 'b')")
    db.captured()
    ((last,),) = db.run("SELECT __$start_lsn FROM cdc.dbo_t_CT WHERE id = 2")
    db.run("INSERT INTO t VALUES (3, 'c')")
    url, lsn = urlsplit(db.url()), f"{last[:4].hex()}:{last[4:8].hex()}:{last[8:].hex()}"
    query = dict(parse_qsl(url.query))
    settings = {
        "connector.class": "io.debezium.connector.sqlserver.SqlServerConnector",
        "topic.prefix": "erp",
        "database.hostname": url.hostname,
        "database.port": url.port,
        "database.user": url.username,
        "database.names": db.name,
        "database.encrypt": query.get("encrypt"),
        "driver.trustServerCertificate": query.get("trust_server_certificate"),
    }
    offset = {
        "partition": {"server": "erp", "database": db.name},
        "offset": {"commit_lsn": lsn, "change_lsn": lsn},
    }
    Path("c.json").write_text(json.dumps(settings))
    Path("o.json").write_text(json.dumps({"offsets": [offset]}))
    monkeypatch.setenv("TAILRACE_SOURCE_MAIN_PASSWORD", unquote(url.password))
    command("import", "c.json", "--offsets", "o.json", "--sink", "stdout")
    assert not config.load(Path("tailrace.yaml")).sinks[0].policy.routes
    command("capture", "--once")
    sent = command("tail", "--from-start", "--no-follow").out
    assert [json.loads(line)["data"]["id"] for line in sent.splitlines()] == [2, 3]
