"""`tailrace.main` on a session that someone else supplies."""

import uuid
from collections import Counter

import pytest
import yaml
from pyspark.sql import SparkSession

from tailrace.model.errors import ConfigError
from tailrace.model.schema import TableId
from tailrace.pipeline import kit, slots
from tailrace.pipeline.jobs import Spark
from tailrace.sandbox.mysql import new_stage
from tests.pipeline.crash import DeltaLake


def test_tenants_of_one_binlog_are_merged_paused_and_signalled(spark, run, mysql, tmp_path):
    prefix, lake = f"t{uuid.uuid4().hex[:6]}", DeltaLake(tmp_path / "lake")
    a, b, ops = (new_stage(mysql, f"{prefix}{name}") for name in ("_a", "_b", "ops"))
    for stage in a, b:
        stage.run("CREATE TABLE t (id BIGINT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    ops.create("signals", "id VARCHAR(42) PRIMARY KEY, type VARCHAR(32), data VARCHAR(2048)")
    source = {"url": mysql.url(), "tables": [f"{prefix}_*.*"], "signal_table": f"{prefix}ops.signals"}
    route = {"from": f"{prefix}_{{tenant}}.{{table}}", "to": "saas.{table}"}
    config = {"source": source, "sink": {"url": lake.url, "route": [route]}}
    (tmp_path / "tailrace.yaml").write_text(yaml.safe_dump(config))
    settings = spark.conf.getAll
    run("run", "--once")

    assert "is stored" in run("pause", a.database)
    run("capture", "--once")
    for stage in a, b:
        stage.run("INSERT INTO t VALUES (2)")
    b.run("SET sql_log_bin = 0", "DELETE FROM t WHERE id = 1")
    data = f'{{"data-collections": ["{b.database}.t"], "type": "incremental"}}'
    ops.run(f"INSERT INTO signals VALUES ('ad-hoc-1', 'execute-snapshot', '{data}')")
    assert "but for what is paused" in run("run", "--once")
    assert lake.rows(TableId("saas", "t")) == Counter([("a", 1), ("b", 2)])
    said = run("status")
    assert f"database {a.database}  1 paused" in said
    assert f"signal ad-hoc-1 (snapshot {b.database}.t): done" in said

    run("resume", a.database)
    run("run", "--once")
    assert lake.rows(TableId("saas", "t")) == Counter([("a", 1), ("a", 2), ("b", 2)])
    assert "2 tables: no difference" in run("verify")
    assert (SparkSession.getActiveSession(), spark.conf.getAll) == (spark, settings)
    assert kit.SETTING not in settings


def test_too_few_slots_are_an_error_and_no_hang(spark, run, shop, tmp_path, monkeypatch):
    monkeypatch.setattr(slots, "NEXT_SLOT_SECONDS", 3)
    there = spark.sparkContext.defaultParallelism
    (tmp_path / "tailrace.yaml").write_text(
        f"source: {shop.url}\nsink: delta:lake\nspark: {{tasks: {there}}}"
    )
    assert f"Tailrace needs {there} for capture and one for all else" in run("run", expect=2)


def test_a_local_sessions_slots_are_counted_at_once(spark, track):
    there = spark.sparkContext.defaultParallelism
    slots.inspect(Spark(spark, 2), track.journal, there - 1, ())
    with pytest.raises(ConfigError, match=f"Spark has {there} free slots"):
        slots.inspect(Spark(spark, 2), track.journal, there, ())


@pytest.mark.parametrize("what", ["journal", "folder"])
def test_a_place_that_executors_do_not_share_is_refused(run, shop, tmp_path, what):
    private = "/proc/self/cwd"  # which for Spark's workers is another folder
    journal, lake = (private, tmp_path) if what == "journal" else (tmp_path, private)
    said = run("run", shop.url, f"delta:{lake}/lake", "--journal", f"{journal}/journal", expect=2)
    assert f"An executor does not see the {what} {private}" in said
