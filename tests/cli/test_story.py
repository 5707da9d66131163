"""The commands as a user meets them, with only the grants that Debezium asks for."""

import json
from collections import Counter
from contextlib import suppress

import yaml
from deltalake import DeltaTable
from deltalake.exceptions import TableNotFoundError

from tests.command import Instance, tailrace
from tests.harness import eventually
from tests.pipeline.crash import DeltaLake

PASSWORD = "p@ss#word/1"


def test_run_status_verify_and_repair(mysql, shop, tmp_path, monkeypatch):
    user, lake, events = shop.database, DeltaLake(tmp_path / "lake"), tmp_path / "events"
    mysql.run(
        f"CREATE USER {user} IDENTIFIED BY '{PASSWORD}'",
        f"GRANT SELECT, RELOAD, SHOW DATABASES, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}",
    )
    shop.create("orders", "id BIGINT PRIMARY KEY, qty INT")
    shop.run("INSERT INTO orders VALUES (1, 1), (2, 2), (3, 3)")
    events.mkdir()
    logging = {"enabled": "true", "dir": str(events), "compress": "false", "rolling.enabled": "false"}
    config = {
        "source": {"url": shop.url.replace("root", user), "password": "${SHOP_PASSWORD}"},
        "sink": "delta:./lake",
        "spark": {"conf": {f"spark.eventLog.{key}": value for key, value in logging.items()}},
    }
    (tmp_path / "tailrace.yaml").write_text(yaml.safe_dump(config))
    monkeypatch.setenv("SHOP_PASSWORD", PASSWORD)
    assert "ready, 1 table" in tailrace(tmp_path, "check").stdout

    def equal(name):
        with suppress(TableNotFoundError):
            return lake.rows(shop.table(name)) == Counter(shop.run(f"SELECT * FROM {name}"))

    with Instance(tmp_path, "run") as run:
        eventually(lambda: run.check_running() or equal("orders"), 300)
        shop.create("notes", "id BIGINT, text TEXT")
        shop.run("INSERT INTO notes VALUES (1, 'a'), (1, 'a')", "ALTER TABLE orders ADD note TEXT")
        shop.run("SET binlog_format = 'STATEMENT'", "UPDATE orders SET qty = qty + 1 WHERE id = 1")
        eventually(lambda: run.check_running() or (equal("orders") and equal("notes")))
        status = json.loads(tailrace(tmp_path, "status", "--json").stdout)
        assert [(t["name"], t["state"]) for t in status["partitions"][0]["tables"]] == [
            (f"{shop.database}.notes", "live"),
            (f"{shop.database}.orders", "live"),
        ]
        assert run.interrupt() == 0
        eventually(lambda: not run.family(), 30)
    assert "repaired, and live" in run.output()
    assert all(line[:2].isdigit() and " WARN " not in line for line in run.output().splitlines()), (
        run.output()
    )
    assert_ran_on_executors(next(events.iterdir()))

    shop.run("SET sql_log_bin = 0", "UPDATE orders SET qty = 50 WHERE id = 2")
    DeltaTable(lake.folder / shop.database / "orders").delete("id = 3")
    (tmp_path / "tailrace.yaml").unlink()  # the journal remembers
    report = tailrace(tmp_path, "verify", expect=1).stdout
    for finding in ("differs  id=2  in qty", "missing  id=3", "notes: equal, 2 rows"):
        assert finding in report
    tailrace(tmp_path, "repair", "orders")
    assert equal("orders")
    assert "not running" in tailrace(tmp_path, "status").stdout
    assert [p for p in tmp_path.rglob("*") if p.is_file() and PASSWORD.encode() in p.read_bytes()] == []


def assert_ran_on_executors(event_log):
    """Capture, snapshot reads and lake writes each have finished tasks, and the writes belong to a query."""
    events = [json.loads(line) for line in event_log.read_text().splitlines()]
    finished = {
        event["Stage ID"]
        for event in events
        if event["Event"] == "SparkListenerTaskEnd" and event["Task End Reason"]["Reason"] == "Success"
    }
    jobs = {
        event["Properties"].get("spark.job.description"): event["Properties"]
        for event in events
        if event["Event"] == "SparkListenerJobStart" and finished & set(event["Stage IDs"])
    }
    assert {"tailrace capture", "tailrace read", "tailrace write delta"} <= jobs.keys()
    assert "sql.streaming.queryId" in jobs["tailrace write delta"]
    sources = [source for e in events if "progress" in e for source in e["progress"]["sources"]]
    assert any("PythonMicroBatchStream" in s["description"] and s["numInputRows"] for s in sources)
