"""Positions, keys and reads, on a real cluster."""

import json
import threading
import time
from collections import Counter
from contextlib import closing, contextmanager
from dataclasses import replace

import pytest

from tailrace.model.changes import as_rows
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.events import Changes, Committed, Found, Fragment, Unreadable
from tailrace.model.schema import TableId
from tailrace.model.source import Bookmark
from tailrace.model.spec import Selection, SourceSpec
from tailrace.sources.vitess import VitessSource, reading
from tests.columns import notices
from tests.harness import Follower, eventually, tuples
from tests.sources.vitess.support import COLUMNS, assert_equal, causes, events_until, insert


@contextmanager
def following(url, t, bookmark=None, **settings):
    source = VitessSource(SourceSpec("main", url, tables=Selection((t,)), **settings))
    with closing(source.open("shop")) as partition, closing(partition.follow(bookmark)) as log:
        yield partition, log


def bookmark_of(step):
    schemas = {event.table: event.schema for event in step.events if isinstance(event, Found)}
    return Bookmark(step.position, schemas, {}, frozenset(), frozenset())


def shard(cluster, name):
    return next(tablet for tablet in cluster.tablets if tablet.shard == name)


def test_the_first_position_is_complete_so_an_early_crash_loses_nothing(stage, t):
    stage.create(t, COLUMNS)
    with following(stage.url, t) as (_, log):
        first = log.poll(0)
    assert first.position["shards"].keys() == {"-80", "80-"}
    insert(stage, t, range(8))
    with following(stage.url, t, bookmark_of(first)) as (partition, log):
        events, _ = events_until(log, partition)
    changes = [event for event in events if isinstance(event, Changes)]
    assert sum(len(rows.batch) for event in changes for rows in event.rows) == 8
    assert sorted(s for event in changes for s in event.transactions["shard"].to_pylist()) == ["-80", "80-"]


def test_rows_that_move_between_shards_and_equal_ids_on_two_shards_all_survive(stage, cluster, t, follow):
    stage.run(f"CREATE TABLE {t} (id BIGINT PRIMARY KEY, tenant BIGINT NOT NULL)")
    cluster.place("shop", t, "tenant")
    stage.run(f"INSERT INTO {t} (id, tenant) VALUES " + ", ".join(f"({i}, {i})" for i in range(20)))
    (left,), (right,) = (cluster.run(f"shop:{s}", f"SELECT MIN(tenant) FROM {t}")[0] for s in ("-80", "80-"))
    with follow() as follower:
        follower.settle()
        # The insert reaches the stream before the delete, as it may when both are in one transaction.
        stage.run(f"INSERT INTO {t} (id, tenant) VALUES ({left}, {right})")
        assert_equal(follower, stage, t)
        stage.run(f"DELETE FROM {t} WHERE id = {left} AND tenant = {left}")
        assert_equal(follower, stage, t)
    assert follower.rows(stage.table(t))[left, right] == 1
    assert [column.name for column in follower.schema(stage.table(t)).key_columns] == ["id", "tenant"]


def test_a_table_without_a_vindex_is_keyed_by_shard_until_it_gets_one(cluster, stage, t, follow):
    stage.run(f"CREATE TABLE {t} ({COLUMNS})")
    table = stage.table(t)
    with follow() as follower:
        cluster.run("shop:-80", f"INSERT INTO {t} VALUES (1, 'a')")
        follower.settle()
        cluster.run("shop:80-", f"INSERT INTO {t} VALUES (1, 'b')")
        follower.settle()
        assert follower.rows(table) == Counter([(1, "a", "-80"), (1, "b", "80-")])
        assert any("no primary vindex" in finding.problem for finding in VitessSource(follower.spec).check())
        cluster.run("shop", f"TRUNCATE {t}")
        cluster.place("shop", t)
        insert(stage, t, range(8))
        assert_equal(follower, stage, t)


def test_several_keyspaces_are_several_partitions(cluster, t, tmp_path):
    cluster.run("plain", f"CREATE TABLE {t} ({COLUMNS})", f"INSERT INTO {t} VALUES (1, 'a')")
    table = TableId("plain", t)
    with Follower(tmp_path, cluster.url("plain"), tables=Selection((t,))) as follower:
        follower.settle()
    cluster.run("plain", f"UPDATE {t} SET id = 2")
    with Follower(tmp_path, cluster.url("plain,shop"), tables=Selection((t,))) as follower:
        follower.catch_up()
    assert VitessSource(follower.spec).partitions() == ["plain", "shop"]
    assert VitessSource(replace(follower.spec, url=cluster.url("sho*,plain"))).partitions() == [
        "plain",
        "shop",
    ]
    assert follower.images(table) == [("READ", 1, "a"), ("BEFORE", 1, "a"), ("AFTER", 2, "a")]


def test_a_changed_choice_of_shards_is_followed(cluster, stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(20))
    table = stage.table(t)
    for parameters, target in (("?shards=-80", "shop:-80"), ("", "shop"), ("?shards=shop/80-", "shop:80-")):
        with follow(parameters) as follower:
            stage.run(f"UPDATE {t} SET v = '{target}'")
            follower.settle()
        assert follower.rows(table) == Counter(cluster.run(target, f"SELECT * FROM {t}"))
    assert ["were -80 and are now -80, 80-" in n or "are now 80-" in n for n in notices(follower)] == [
        True
    ] * 2


def test_a_purged_position_is_reported_and_repaired(cluster, stage, t, follow):
    stage.create(t, COLUMNS)
    with follow() as follower:
        follower.settle()
    insert(stage, t, range(20))
    tablet = shard(cluster, "80-")

    def purged():  # MySQL keeps a file that the last stream has not yet let go of
        newest = tablet.run("FLUSH BINARY LOGS", "SHOW BINARY LOG STATUS")[0][0]
        return len(tablet.run(f"PURGE BINARY LOGS TO '{newest}'", "SHOW BINARY LOGS")) == 1

    eventually(purged)
    with follower:
        assert_equal(follower, stage, t)
    (notice,) = notices(follower)
    assert "shard 80- purged its binary log" in notice


def test_a_position_ahead_of_the_primary_is_repaired_and_a_foreign_one_refused(stage, t):
    stage.create(t, COLUMNS)
    with following(stage.url, t) as (_, log):
        bookmark = bookmark_of(log.poll(0))
    shards = bookmark.position["shards"]
    shards["-80"] = shards["-80"].split(":")[0] + ":1-99999999"
    with following(stage.url, t, bookmark) as (_, log):
        (held,) = [event for event in log.poll(0).events if isinstance(event, Unreadable)]
    assert "shard -80 lost transactions" in held.cause
    shards["-80"] = "00000000-0000-0000-0000-000000000001:1-5"
    with pytest.raises(TailraceError, match="another cluster's log"), following(stage.url, t, bookmark):
        pass


def test_a_mark_that_was_lost_is_not_awaited_for_ever(stage, t, monkeypatch):
    monkeypatch.setattr("tailrace.sources.vitess.source._PATIENCE", -1)
    with following(stage.url, t) as (partition, log):
        position = log.poll(0).position
        stage.create(t, COLUMNS)
        assert not partition.reached(position, partition.end())
        lost = {"shards": {"-80": position["shards"]["-80"].split(":")[0] + ":1-99999999"}}
        with pytest.raises(Unavailable, match="no longer holds"):
            partition.reached(position, lost)


def test_start_at_takes_debezium_s_vgtid(stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(4))
    with following(stage.url, t) as (partition, _):
        shards = partition.end()["shards"]
    insert(stage, t, range(4, 8))
    vgtid = json.dumps([{"keyspace": "shop", "shard": s, "gtid": f"MySQL56/{g}"} for s, g in shards.items()])
    with follow(snapshot="never", start_at=vgtid) as follower:
        follower.catch_up()
    assert sorted(follower.images(stage.table(t))) == [("INSERT", i, "x") for i in range(4, 8)]


def test_transactions_without_an_xid_move_the_position(cluster, stage, t, follow):
    stage.run(f"CREATE TABLE {t} ({COLUMNS}) ENGINE=MyISAM")
    cluster.place("shop", t)
    with follow() as follower:
        follower.settle()
        insert(stage, t, range(8))
        empty = "SET gtid_next = '00000000-0000-0000-0000-00000000000e:1'"
        shard(cluster, "-80").run(empty, "BEGIN", "COMMIT")
        follower.catch_up()
    with follower:
        follower.catch_up()
    assert len(follower.images(stage.table(t))) == 8


def test_a_large_transaction_comes_in_fragments(cluster, stage, t):
    stage.create(t, "id BIGINT PRIMARY KEY, v LONGTEXT")
    with following(stage.url, t) as (partition, log):
        before = log.poll(0).position
        rows = ", ".join(f"({i}, REPEAT('x', {5_000_000 if i == 7 else 100_000}))" for i in range(300))
        shard(cluster, "-80").run(f"INSERT INTO {t} VALUES {rows}")
        events, after = events_until(log, partition)
    assert [type(event) for event in events] == [Fragment] * (len(events) - 1) + [Committed]
    assert len(events) > 2
    orders = [
        order for event in events[:-1] for rows in event.rows for order in rows.batch["order"].to_pylist()
    ]
    assert orders == list(range(300))
    assert after["shards"]["-80"] != before["shards"]["-80"]


@pytest.mark.parametrize(
    ("setting", "update"),
    [
        ("binlog_row_image = 'NOBLOB'", "v = 'y'"),
        ("binlog_row_value_options = 'PARTIAL_JSON'", "j = JSON_SET(j, '$.a', 2)"),
        ("binlog_format = 'STATEMENT'", "v = 'y'"),
    ],
)
def test_what_the_log_gives_only_in_part_is_repaired(cluster, stage, t, follow, setting, update):
    stage.create(t, f"{COLUMNS}, b TEXT, j JSON")
    document = json.dumps({"a": 1, "long": "x" * 200})
    stage.run(
        f"INSERT INTO {t} (id, v, b, j) VALUES "
        + ", ".join(f"({i}, 'x', 'b', '{document}')" for i in range(8))
    )
    with follow() as follower:
        follower.settle()
        shard(cluster, "-80").run(f"SET {setting}", f"UPDATE {t} SET {update}")
        assert_equal(follower, stage, t)
    assert setting.split()[0] in causes(follower, stage.table(t))[0]


def test_check_names_a_shard_s_wrong_setting(cluster, stage):
    tablet = shard(cluster, "80-")
    tablet.run("SET GLOBAL binlog_row_image = 'MINIMAL'")
    try:
        findings = VitessSource(SourceSpec("main", stage.url, tables=Selection(("none",)))).check()
    finally:
        tablet.run("SET GLOBAL binlog_row_image = 'FULL'")
    assert [(f.problem, f.fatal) for f in findings] == [("binlog_row_image is MINIMAL on shop/80-", True)]


def test_lag_is_known_when_idle_and_shows_a_backlog(stage, t):
    stage.create(t, COLUMNS)
    with following(stage.url, t) as (_, log):
        bookmark = bookmark_of(log.poll(0))
        insert(stage, t, range(8))
        time.sleep(1.2)
        eventually(lambda: log.poll(0.05).lag == 0)
    with following(stage.url, t, bookmark) as (_, log):
        time.sleep(1.2)
        assert log.poll(0).lag > 1  # the first step reads nothing
        eventually(lambda: log.poll(0.05).lag == 0)


@pytest.mark.parametrize(
    ("kind", "value"),
    [
        ("INT", "{i}"),
        ("BIGINT UNSIGNED", "{i} * {i} * 100000000000"),
        ("DECIMAL(20,9)", "({i} - 99) / 1000000000"),
        ("DATETIME(3)", "'2020-01-01' + INTERVAL {i} HOUR"),
        (
            "VARCHAR(9) CHARSET latin1 COLLATE latin1_german1_ci",
            "CONCAT(ELT({i} % 3 + 1, 'a', 'Ä', 'Z'''), {i})",
        ),
        ("VARBINARY(9)", "UNHEX(LEFT(MD5({i}), 8))"),
    ],
)
def test_ranges_of_any_key_hold_each_row_once(cluster, stage, t, monkeypatch, kind, value):
    stage.create(t, f"id BIGINT, k {kind}, PRIMARY KEY (k, id)")
    rows = ", ".join(f"({i}, {value.format(i=i // 2)})" for i in range(400))
    shard(cluster, "-80").run(f"INSERT INTO {t} VALUES {rows}", f"ANALYZE TABLE {t}")
    monkeypatch.setattr(reading, "RANGE_BYTES", 4000)
    with following(stage.url, t) as (partition, log):
        ((table, schema),) = bookmark_of(log.poll(0)).schemas.items()
        ranges = json.loads(json.dumps([r.bounds for r in partition.split(table, schema)]))
        parts = [
            [row[0] for b in partition.read(table, schema, r) for row in tuples(as_rows(b.batch, schema))]
            for r in ranges
        ]
    assert sorted(i for part in parts for i in part) == list(range(400))
    assert max(map(len, parts)) < 200


def test_a_read_passes_the_row_limit_of_ordinary_queries_and_notices_a_new_definition(cluster, stage, t):
    stage.create(t, "id BIGINT")
    counted = "WITH RECURSIVE n (i) AS (SELECT 1 UNION ALL SELECT i + 1 FROM n WHERE i < 150)"
    shard(cluster, "-80").run(f"INSERT INTO {t} {counted} SELECT a.i FROM n a, n b")
    with following(stage.url, t) as (partition, log):
        ((table, schema),) = bookmark_of(log.poll(0)).schemas.items()
        ranges = partition.split(table, schema)
        assert sum(len(b.batch) for r in ranges for b in partition.read(table, schema, r.bounds)) == 22_500
        stage.run(f"ALTER TABLE {t} ADD COLUMN n INT")
        with pytest.raises(Unavailable, match="changed"):
            list(partition.read(table, schema, ranges[0].bounds))


def test_an_exact_read_of_a_busy_table_sees_just_what_its_mark_contains(cluster, stage, t):
    stage.create(t, "id BIGINT")
    done = threading.Event()

    def write():
        with stage.connect() as connection:
            while not done.is_set():
                connection.query(f"INSERT INTO {t} (id) VALUES (1), (2), (3), (4)")

    with following(stage.url, t) as (partition, log):
        ((table, schema),) = bookmark_of(log.poll(0)).schemas.items()
        writers, reads = [threading.Thread(target=write) for _ in range(3)], []
        for writer in writers:
            writer.start()
        try:
            for _ in range(5):
                with partition.read_exact(table, schema) as (mark, batches):
                    reads.append((mark, sum(len(rows.batch) for rows in batches)))
        finally:
            done.set()
            for writer in writers:
                writer.join()
        changes = [event for event in events_until(log, partition)[0] if isinstance(event, Changes)]
        for mark, count in reads:
            seen = [
                (partition.contains(mark, c.transactions), c.rows[0].batch["transaction"]) for c in changes
            ]
            assert count == sum(inside[i] for inside, of_image in seen for i in of_image.to_pylist())
    assert reads[0][1] < reads[-1][1]


def test_odd_names_stay_text(cluster, stage, t, tmp_path):
    name = f"{t} é'.\\/$"
    quoted = f"`{name}`"
    with Follower(tmp_path, stage.url, tables=Selection((name,))) as follower:
        stage.run(f"CREATE TABLE {quoted} (id BIGINT PRIMARY KEY, `a``'b` INT)")
        cluster.place("shop", name)
        stage.run(f"INSERT INTO {quoted} (id, `a``'b`) VALUES (1, 2)")
        follower.settle()
        assert follower.verify(stage.table(name)).equal
    assert follower.images(stage.table(name)) == [("INSERT", 1, 2)]


@pytest.mark.parametrize(
    ("path", "message"),
    [
        ("nope", "has no keyspace nope. It has plain, shop"),
        ("shop?shards=-40", "Choose `shards` among -80, 80-"),
    ],
)
def test_what_vtgate_lacks_is_named(cluster, path, message):
    with pytest.raises(ConfigError, match=message):
        VitessSource(SourceSpec("main", cluster.url(path))).check()
