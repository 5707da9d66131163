"""Snapshots: what they wait for, how they are cut, and the exact read."""

from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import closing, contextmanager

import pyarrow as pa
import pytest

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.sources.mysql import partition, ranges
from tests.harness import eventually
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import rows_of, values
from tests.sources.mysql.test_positions import set_gtids

REPLICATION = "REPLICATION SLAVE, REPLICATION CLIENT ON *.*"
NUMBERS = "WITH RECURSIVE n(i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 1000)"


@contextmanager
def logged_but_not_visible(server, stage, statement):
    """A commit that waits for a semi-synchronous replica, of which there is none."""
    if not server.run("SHOW VARIABLES LIKE 'rpl_semi_sync_source_enabled'"):
        server.run("INSTALL PLUGIN rpl_semi_sync_source SONAME 'semisync_source.so'")
    server.run("SET GLOBAL rpl_semi_sync_source_timeout = 60000, GLOBAL rpl_semi_sync_source_enabled = ON")
    with ThreadPoolExecutor() as pool:
        pool.submit(stage.run, statement)
        try:
            eventually(
                lambda: server.run("SHOW STATUS LIKE 'Rpl_semi_sync_source_wait_sessions'")[0][1] == "1"
            )
            yield pool
        finally:
            server.run("SET GLOBAL rpl_semi_sync_source_enabled = OFF")


@pytest.mark.parametrize("means", ["locks", "rotation", "gtids"])
def test_a_snapshot_waits_for_a_commit_that_is_only_in_the_log(spare, tap, account, means):
    stage = stage_on(spare)
    stage.create("t", "id INT PRIMARY KEY")
    grants = {"locks": ["SELECT ON performance_schema.*"], "rotation": ["RELOAD ON *.*"], "gtids": []}[means]
    url, secret = account(
        spare, REPLICATION, f"SELECT ON {stage.database}.*", *grants, database=stage.database
    )
    if means == "gtids":
        set_gtids(spare, True)
    source = tap(url, **secret)
    try:
        with logged_but_not_visible(spare, stage, "INSERT INTO t VALUES (1)") as pool:
            assert source.story() == [("INSERT", "t", 1)]
            assert source.read("t") == []
            waiting = pool.submit(source.partition.await_visible, source.position)
            assert not wait([waiting], 0.5).done
        waiting.result()
        assert values(source.read("t")) == [(1,)]
        assert (source.partition.end()["file"] != source.position["file"]) == (means == "rotation")
    finally:
        if means == "gtids":
            set_gtids(spare, False)


def test_a_user_who_cannot_wait_is_told_what_to_grant(mysql, stage, tap, account):
    url, secret = account(mysql, REPLICATION, f"SELECT ON {stage.database}.*", database=stage.database)
    source = tap(url, **secret)
    with pytest.raises(TailraceError, match="GRANT SELECT ON performance_schema"):
        source.partition.await_visible(source.position)


def test_the_catalog_is_not_read_before_logged_ddl_is_visible(spare, tap):
    stage = stage_on(spare)
    stage.create("t", "id INT PRIMARY KEY, a INT, b INT")
    source = tap(stage.url)
    with logged_but_not_visible(spare, stage, "ALTER TABLE t MODIFY a INT AFTER b") as pool:
        story = pool.submit(source.story)
        wait([story], 0.5)
    assert story.result() == [("Doubted", "t"), ("Altered", "t"), ("Confirmed", "t")]
    assert [c.name for c in source.table("t")[1].columns] == ["id", "b", "a"]


@pytest.mark.parametrize(
    ("key", "value"),
    [
        ("INT", "i - 500"),
        ("BIGINT UNSIGNED", "18446744073709551615 - i * i * i * i"),
        ("DECIMAL(40,20) ZEROFILL", "1 + i * 0.00000000000000000001"),
        ("VARCHAR(9) COLLATE utf8mb4_general_ci", "CONCAT(ELT(i % 5 + 1, 'a', 'B', 'é', '''', '\\\\'), i)"),
        ("CHAR(9) CHARSET latin1 COLLATE latin1_german2_ci", "CONCAT(ELT(i % 3 + 1, 'ä', 'af', 'Z'), i)"),
        ("VARCHAR(9) CHARSET utf16", "CONCAT(ELT(i % 2 + 1, '😀', 'z'), i)"),
        ("BINARY(16)", "UNHEX(MD5(i))"),
        ("DATETIME(6)", "TIMESTAMP'2020-01-01 00:00:00' + INTERVAL i MICROSECOND"),
        ("TIME", "SEC_TO_TIME((i - 500) * 999)"),
    ],
)
@pytest.mark.parametrize("composite", [False, True], ids=["alone", "second"])
def test_ranges_are_even_and_hold_each_row_once(stage, tap, monkeypatch, key, value, composite):
    stage.create("t", f"g INT, k {key}, pad CHAR(100), PRIMARY KEY ({'g, k' if composite else 'k'})")
    stage.run(f"INSERT INTO t {NUMBERS} SELECT i % 3, {value}, RPAD(i, 100, 'x') FROM n")
    monkeypatch.setattr(ranges, "RANGE_BYTES", 20_000)
    source = tap(stage.url)
    batches = source.read("t")
    assert sorted(row[2] for row in values(batches)) == sorted(str(i).ljust(100, "x") for i in range(1, 1001))
    assert all(100 < len(rows.batch) < 200 for rows in batches[:-1])
    assert len(batches) > 4


def test_ranges_hold_rows_that_come_later(stage, tap, monkeypatch):
    stage.create("t", "id INT PRIMARY KEY")
    stage.run(f"INSERT INTO t {NUMBERS} SELECT i FROM n")
    monkeypatch.setattr(ranges, "RANGE_BYTES", 2000)
    source = tap(stage.url)
    table, schema = source.table("t")
    cut = source.partition.split(table, schema)
    stage.run("INSERT INTO t VALUES (-5), (5000)")
    assert (
        sum(len(rows.batch) for r in cut for rows in source.partition.read(table, schema, r.bounds)) == 1002
    )


def test_a_read_comes_in_batches_and_may_be_abandoned(stage, tap, monkeypatch):
    stage.create("t", "e ENUM('z', 'a'), i INT, PRIMARY KEY (e, i)")
    stage.run(f"INSERT INTO t {NUMBERS} SELECT i % 2 + 1, i FROM n")
    monkeypatch.setattr("tailrace.sources.mysql.selecting.BATCH_BYTES", 3000)
    source = tap(stage.url)
    table, schema = source.table("t")
    [whole] = source.partition.split(table, schema)
    with closing(source.partition.read(table, schema, whole.bounds)) as batches:
        assert len(next(batches).batch) < 200
    assert len(values(source.read("t"))) == 1000


def test_a_table_that_changed_is_not_read(stage, tap):
    stage.create("t", "id INT PRIMARY KEY, a INT")
    source = tap(stage.url)
    for change in ("ALTER TABLE t MODIFY a INT FIRST", "ALTER TABLE t DROP a", "DROP TABLE t"):
        stage.run(change)
        with pytest.raises(Unavailable):
            source.read("t")


@pytest.mark.parametrize("engine", ["InnoDB", "MyISAM"])
@pytest.mark.parametrize("grant", ["LOCK TABLES", "RELOAD"])
@pytest.mark.parametrize("which", ["mysql", "mysql_gtid"])
def test_an_exact_read_knows_which_transactions_it_saw(request, which, tap, account, grant, engine):
    server = request.getfixturevalue(which)
    stage = stage_on(server)
    stage.run(f"CREATE TABLE t (n INT) ENGINE = {engine}")
    url, secret = account(server, f"SELECT, {grant}, {REPLICATION}", database=stage.database)
    source = tap(url, **secret)
    stage.run("INSERT INTO t VALUES (1)")
    with source.partition.read_exact(*source.table("t")) as (mark, batches):
        stage.run("INSERT INTO t VALUES (2)")
        assert values(batches) == [(1,)]
    transactions = pa.concat_batches([event.transactions for event in source.drain()])
    assert source.partition.contains(mark, transactions) == [True, False]
    assert source.partition.reached(source.position, mark)


def test_an_exact_read_gives_up_on_a_lock(stage, tap, monkeypatch):
    monkeypatch.setattr(partition, "_LOCK_SECONDS", 1)
    stage.create("t", "n INT")
    source = tap(stage.url)
    with closing(stage.connect()) as writer:
        writer.begin()
        writer.cursor().execute("INSERT INTO t VALUES (1)")
        with pytest.raises(Unavailable, match="Lock wait"), source.partition.read_exact(*source.table("t")):
            pass


def test_a_text_key_that_changes_its_case_during_a_snapshot(stage, follow, monkeypatch):
    monkeypatch.setattr("tailrace.sources.mysql.ranges.RANGE_BYTES", 12)
    stage.create("t", "k VARCHAR(9) COLLATE utf8mb4_general_ci PRIMARY KEY")
    stage.run("INSERT INTO t VALUES ('d1'), ('E2'), ('f3'), ('Y9')")
    reads = []
    with follow(stage.url) as follower:

        def write(label):
            reads.append(label)
            if reads == ["read", "read"]:
                stage.run("UPDATE t SET k = 'D1' WHERE k = 'd1'")

        follower.cluster.between = write
        follower.settle()
    assert sorted(follower.rows(stage.table("t")).elements()) == [("D1",), ("E2",), ("Y9",), ("f3",)]


@pytest.mark.campaign
@pytest.mark.timeout(1800)
def test_a_restart_inside_a_transaction_that_takes_its_file_past_four_gigabytes(spare, tap):
    stage = stage_on(spare)
    stage.run("CREATE TABLE t (id INT PRIMARY KEY, v LONGTEXT) ENGINE = BLACKHOLE")
    source = tap(stage.url)
    numbers = "WITH RECURSIVE s (n) AS (SELECT 1 UNION ALL SELECT n + 1 FROM s WHERE n < 900)"
    stage.run(
        f"INSERT INTO t {numbers} SELECT n, REPEAT('z', 5000000) FROM s", "INSERT INTO t VALUES (0, '')"
    )
    while not source.poll():
        pass
    source.stop()
    keys, end = [], source.partition.end()
    while not source.partition.reached(source.position, end):
        keys += [key for rows in rows_of(source.poll()) for key in rows.batch["1"].to_pylist()]
    assert keys == [*range(1, 901), 0]
    assert max(size for _, size, *_ in stage.run("SHOW BINARY LOGS")) > 2**32
