"""What MariaDB has of its own. The contract, the oracle and the crash test run on it too."""

from collections import Counter
from contextlib import ExitStack, closing

import pytest

from tailrace.model.errors import ConfigError
from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source
from tailrace.sandbox.mariadb import MariaDbServer
from tailrace.sources.mysql import ranges, start
from tests.harness import eventually
from tests.servers import need
from tests.sources.mysql import oracle
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import rows_of, values
from tests.sources.mysql.test_oracle import ADDRESSES, DURATIONS, TIMES

T = "id INT PRIMARY KEY, v TEXT"
GAP = [("Notice",), ("Unreadable", "t")]


@pytest.fixture
def stage(mariadb):
    return stage_on(mariadb)


@pytest.fixture(scope="module")
def unusual():
    settings = {
        "log_bin_compress": "ON",
        "log_bin_compress_min_len": 10,
        "binlog_row_metadata": "FULL",
        "binlog_checksum": "NONE",
        "binlog_alter_two_phase": "ON",
        "mysql56_temporal_format": "OFF",
    }
    with need(lambda: MariaDbServer(settings)) as server:
        yield server


def followed(follower, stage, *statements):
    """From the log alone."""
    stage.run(oracle.LAX, *statements)
    assert follower.catch_up()[stage.table("t")].status == "live"
    assert follower.rows(stage.table("t")) == oracle.select(stage, "t")


def test_a_transaction_has_its_gtid_and_the_usual_grants_do(mariadb, stage, tap, account):
    stage.create("t", T)
    url, secret = account(
        mariadb, "SELECT, REPLICATION SLAVE, BINLOG MONITOR ON *.*", database=stage.database
    )
    assert open_source(SourceSpec("main", url.replace("mysql:", "mariadb:"), **secret)).check() == []
    source = tap(url, **secret)
    ((gtid,),) = stage.run("SET gtid_domain_id = 7", "INSERT INTO t VALUES (1, 'a')", "SELECT @@last_gtid")
    (changes,) = source.drain()
    assert changes.transactions["id"].to_pylist() == [gtid]
    assert gtid in source.position["gtids"].split(",")


def test_compressed_events_and_alters_in_two_phases(unusual, follow):
    stage = stage_on(unusual)
    stage.create(
        "t", "id INT PRIMARY KEY, y YEAR, u INT UNSIGNED, g POINT, z TEXT COMPRESSED CHARSET latin1, v TEXT"
    )
    with follow(stage.url) as follower:
        follower.settle()
        followed(
            follower,
            stage,
            "INSERT INTO t (id, v, z) SELECT seq, REPEAT('é', 999), REPEAT('€', 999) FROM seq_1_to_9",
        )
        followed(
            follower, stage, "UPDATE t SET v = 'short', z = '' WHERE id < 4", "DELETE FROM t WHERE id > 6"
        )
        followed(
            follower,
            stage,
            "ALTER TABLE t ADD n INT DEFAULT 3, ALGORITHM = COPY",
            "UPDATE t SET n = 4 LIMIT 1",
        )
        with pytest.raises(Exception, match="Duplicate"):
            stage.run("ALTER TABLE t DROP v, ADD UNIQUE (n)")
        followed(
            follower,
            stage,
            "SET STATEMENT lock_wait_timeout = 9 FOR TRUNCATE t",
            "INSERT INTO t (id) VALUES (1)",
        )
    kinds = {row[2] for row in stage.run("SHOW BINLOG EVENTS")}
    assert {"Query_compressed", "Write_rows_compressed_v1", "Update_rows_compressed_v1"} <= kinds


def test_times_in_the_old_format(unusual, follow):
    stage = stage_on(unusual)
    kinds = [f"{name}({digits})" for name in ("DATETIME", "TIMESTAMP", "TIME") for digits in range(7)]
    stage.create("t", ", ".join(f"c{i} {kind} NULL" for i, kind in enumerate(kinds)))
    assert "mariadb-5.3" in stage.run("SHOW CREATE TABLE t")[0][1]
    rows = ", ".join(
        f"({', '.join([time] * 14 + [span] * 7)})" for time, span in zip(TIMES, DURATIONS * 2, strict=False)
    )
    with follow(stage.url) as follower:
        follower.settle()
        followed(follower, stage, f"INSERT INTO t VALUES {rows}")


def test_addresses_and_long_unique_keys(stage, follow):
    stage.create("t", "id INT PRIMARY KEY, six INET6, four INET4, a TEXT UNIQUE, b BLOB UNIQUE")
    rows = ", ".join(f"({i}, {address}, {address}, {i}, NULL)" for i, address in enumerate(ADDRESSES))
    with follow(stage.url) as follower:
        follower.settle()
        followed(
            follower,
            stage,
            f"INSERT IGNORE INTO t VALUES {rows}",
            "UPDATE t SET b = a",
            "DELETE FROM t WHERE id = 0",
        )
        followed(follower, stage, "ALTER TABLE t ADD n INT, DROP INDEX b", "UPDATE t SET n = 1")


def test_ranges_of_uuids(stage, tap, monkeypatch):
    monkeypatch.setattr(ranges, "RANGE_BYTES", 4000)
    stage.create("t", "id UUID PRIMARY KEY")
    random_uuid = "INSERT(INSERT(MD5(seq), 13, 1, '4'), 17, 1, '8')"
    stage.run(f"INSERT INTO t SELECT IF(seq % 2, UUID(), {random_uuid}) FROM seq_1_to_900")
    read = tap(stage.url).read("t")
    assert len(read) > 4
    assert Counter(values(read)) == oracle.select(stage, "t")


@pytest.mark.parametrize(
    "period",
    ["", ", s TIMESTAMP(6) AS ROW START, e TIMESTAMP(6) AS ROW END, PERIOD FOR SYSTEM_TIME (s, e)"],
    ids=["hidden", "declared"],
)
def test_a_versioned_table_is_copied_with_its_history(stage, follow, period):
    stage.run(
        f"CREATE TABLE t ({T}{period}) WITH SYSTEM VERSIONING",
        "INSERT INTO t (id) VALUES (1), (2)",
        "UPDATE t SET v = 'a'",
    )
    table = stage.table("t")
    with follow(stage.url) as follower:
        follower.settle()
        stage.run("UPDATE t SET v = 'b' WHERE id = 1", "DELETE FROM t WHERE id = 2")
        assert follower.catch_up()[table].status == "live"
        assert follower.verify(table).equal
        history = Counter(stage.run("SELECT id, v FROM t FOR SYSTEM_TIME ALL"))
        assert Counter(row[:2] for row in follower.rows(table)) == history
        assert history.total() == 5
        stage.run("DELETE HISTORY FROM t")
        follower.catch_up()
    assert [row[:2] for row in follower.rows(table)] == [(1, "b")]


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_xa_across_a_restart(stage, follow, outcome):
    stage.create("t", T)
    xid = f"'{stage.database}', x'00ff', 7"
    with follow(stage.url) as follower:
        follower.settle()
        followed(
            follower,
            stage,
            f"XA START {xid}",
            "INSERT INTO t VALUES (1, 'a')",
            f"XA END {xid}",
            f"XA PREPARE {xid}",
        )
    with follower:
        followed(follower, stage, f"XA {outcome} {xid}")
        followed(
            follower,
            stage,
            "XA START 'x'",
            "INSERT INTO t VALUES (2, 'b')",
            "XA END 'x'",
            "XA COMMIT 'x' ONE PHASE",
        )
    assert follower.rows(stage.table("t")).total() == 1 + (outcome == "COMMIT")


def test_savepoints_sequences_and_other_engines(stage, follow):
    stage.run(f"CREATE TABLE t ({T})", "CREATE TABLE m (id INT) ENGINE = Aria")
    with follow(stage.url) as follower:
        follower.settle()
        followed(
            follower,
            stage,
            "CREATE SEQUENCE s",
            "INSERT INTO t VALUES (NEXTVAL(s), 'a')",
            "ALTER SEQUENCE s RESTART",
        )
        undone = (
            "SAVEPOINT s",
            "INSERT INTO t VALUES (3, 'undone')",
            "INSERT INTO m VALUES (9)",
            "ROLLBACK TO s",
        )
        followed(follower, stage, "BEGIN", "INSERT INTO t VALUES (2, 'b')", *undone, "COMMIT")
        assert follower.rows(stage.table("m")) == Counter([(9,)])
        followed(
            follower,
            stage,
            "CREATE OR REPLACE TABLE t (id INT PRIMARY KEY) SELECT 5 AS id",
            "FLUSH BINARY LOGS",
        )
        followed(follower, stage, "SET binlog_row_image = MINIMAL", "UPDATE t SET id = 6")
        stage.run("SET binlog_format = MIXED", "UPDATE t SET id = id + 1")
        assert follower.catch_up()[stage.table("t")].status == "repair"


def test_a_table_without_a_key_is_read_with_no_lock(mariadb, stage, follow, account):
    stage.create("t", "v INT")
    url, secret = account(
        mariadb, "SELECT, REPLICATION SLAVE, BINLOG MONITOR ON *.*", database=stage.database
    )
    with follow(url, **secret) as follower, closing(stage.connect()) as writer:
        writer.begin()
        writer.cursor().execute("INSERT INTO t VALUES (2)")  # which a lock would have to wait for
        follower.cluster.between = lambda _: stage.run("INSERT INTO t VALUES (1)")
        follower.settle()
        writer.commit()
        followed(follower, stage)


def test_start_at(stage, tap):
    stage.create("t", T)
    file, offset, *_ = stage.run("SHOW MASTER STATUS")[0]
    ((gtids,),) = stage.run("SELECT @@gtid_binlog_pos")
    stage.run("INSERT INTO t VALUES (1, 'a')")
    for place in (f"{file}:{offset}", gtids):
        assert values(rows_of(tap(stage.url, drain=False, start_at=place).drain())) == [(1, "a")]
    with pytest.raises(ConfigError, match="each other's GTIDs"):
        tap(stage.url, start_at="3e11fa47-71ca-11e1-9e33-c80aa9429562:1")


def test_failover_to_a_replica_and_a_purge(tap, monkeypatch):
    monkeypatch.setattr(start, "_CATCH_UP_SECONDS", 0)
    with ExitStack() as stack:
        old, new = (
            stack.enter_context(need(lambda: MariaDbServer({"log_slave_updates": "ON"}))) for _ in range(2)
        )
        new.run(
            f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {old.port}, MASTER_USER = 'root'",
            "START SLAVE",
        )
        stage = stage_on(old)
        stage.create("t", T)
        source, ahead = tap(stage.url), tap(stage.url)

        def insert(server, key, domain=0):
            server.run(f"SET gtid_domain_id = {domain}", f"INSERT INTO {stage.database}.t VALUES ({key}, '')")
            return ("INSERT", "t", key, "")

        assert [insert(old, 1), insert(old, 2, domain=5)] == source.story()
        source.close()
        unread = [insert(old, 3, domain=5), insert(old, 4)]
        eventually(lambda: new.run("SELECT @@gtid_slave_pos") == old.run("SELECT @@gtid_binlog_pos"))
        new.run("STOP SLAVE", "RESET SLAVE ALL")
        insert(old, 5)  # which the replica never gets
        ahead.drain()
        ahead.close()
        old.kill()
        new.stop()
        new.settings["server_id"], new.port = new.port, old.port
        new.start()
        unread += [insert(new, 6), insert(new, 7)]
        with monkeypatch.context() as patch:
            patch.setattr("tailrace.sources.mysql.log.STEP_BYTES", 0)  # so that nothing is decoded
            source.poll()
        assert source.position["awaited"]
        source.stop()  # while it is still skipping what it has
        assert source.story() == unread
        assert ahead.story() == GAP

        source.stop()
        insert(new, 8)
        new.run("FLUSH BINARY LOGS")
        purge = f"PURGE BINARY LOGS TO '{new.run('SHOW MASTER STATUS')[0][0]}'"
        eventually(lambda: len(new.run(purge, "SHOW BINARY LOGS")) == 1)
        assert source.story() == GAP


def test_check_gives_fixes_that_work():
    with need(lambda: MariaDbServer({"binlog_format": "MIXED", "binlog_expire_logs_seconds": 60})) as server:
        source = open_source(SourceSpec("main", server.url()))
        findings = source.check()
        assert len(findings) == 2
        server.run(*(finding.fix for finding in findings))
        assert source.check() == []
