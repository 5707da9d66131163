"""Transactions of every shape, as SQL and the events that follow from it."""

import time
from collections import Counter

import pytest

from tailrace.model import events
from tailrace.model.spec import Selection
from tailrace.sources.mysql import log
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import lines, rows_of, values

T = "id INT PRIMARY KEY, v MEDIUMTEXT"
HELD = [("Unreadable", "t")]


def many(first, count, size=1000):
    numbers = (
        f"WITH RECURSIVE n(i) AS (SELECT {first} UNION ALL SELECT i + 1 FROM n WHERE i < {first + count - 1})"
    )
    return f"INSERT INTO t {numbers} SELECT i, REPEAT('x', {size}) FROM n"


@pytest.fixture
def small_steps(monkeypatch):
    monkeypatch.setattr(log, "STEP_BYTES", 50_000)


def assert_equal(follower, stage, name="t"):
    follower.settle()
    assert follower.rows(stage.table(name)) == Counter(stage.run(f"SELECT * FROM {name}"))


def test_a_transaction_says_where_it_came_from(stage, tap):
    stage.create("t", T)
    source = tap(stage.url)
    start = source.position
    [(thread, server_id)] = stage.run("INSERT INTO t VALUES (1, 'a')", "SELECT CONNECTION_ID(), @@server_id")
    [row] = source.drain()[0].transactions.to_pylist()
    assert abs(row.pop("commit_time").timestamp() - time.time()) < 60
    assert row.pop("xid") > 0
    file, pos = start["file"], start["offset"]
    assert row == {"id": f"{file}:{pos}", "server_id": server_id, "thread": thread, "file": file, "pos": pos}


def test_keys_that_move(stage, tap):
    stage.create("t", T)
    stage.run("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    source = tap(stage.url)
    stage.run("BEGIN", "UPDATE t SET id = 9 WHERE id = 1", "UPDATE t SET id = 1 WHERE id = 2", "COMMIT")
    assert source.story() == [
        ("BEFORE", "t", 1, "a"),
        ("AFTER", "t", 9, "a"),
        ("BEFORE", "t", 2, "b"),
        ("AFTER", "t", 1, "b"),
    ]


def test_one_statement_that_writes_several_tables(stage, tap):
    for name in ("t", "u", "unselected"):
        stage.create(name, T)
    copy = "INSERT INTO {} VALUES (NEW.id, 'copy')"
    both = f"BEGIN {copy.format('unselected')}; {copy.format('u')}; END"
    stage.run(f"CREATE TRIGGER copy AFTER INSERT ON t FOR EACH ROW {both}")
    source = tap(stage.url, tables=Selection(("t", "u")))
    stage.run("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    assert [line[1:3] for line in source.story()] == [("t", 1), ("u", 1), ("t", 2), ("u", 2)]


def test_a_large_transaction_comes_in_fragments(stage, tap, small_steps):
    stage.create("t", T)
    source = tap(stage.url)
    stage.run("INSERT INTO t VALUES (0, '')", many(1, 500), "INSERT INTO t VALUES (501, '')")
    found = source.drain()
    fragments = [event for event in found if isinstance(event, events.Fragment)]
    assert [type(event) for event in found] == [
        events.Changes,
        *[events.Fragment] * len(fragments),
        events.Committed,
        events.Changes,
    ]
    assert max(rows.batch.nbytes for rows in rows_of(found)) < 70_000
    assert [n for rows in rows_of(fragments) for n in rows.batch["order"].to_pylist()] == list(range(500))
    assert [row[0] for row in values(rows_of(found))] == list(range(502))


def test_a_restart_inside_a_transaction_begins_it_again(stage, tap, small_steps):
    stage.create("t", T)
    source = tap(stage.url)
    stage.run(many(0, 500))
    while not source.poll():
        pass
    source.stop()
    assert len(values(rows_of(source.drain()))) == 500


def test_compressed_transactions(server, tap, small_steps):
    stage = stage_on(server)
    stage.create("t", T)
    source = tap(stage.url)
    small = "INSERT INTO t VALUES (0, REPEAT('ab', 900))"
    stage.run("SET binlog_transaction_compression = ON", small, many(1, 900, 5000), many(901, 1, 3_000_000))
    assert "Transaction_payload" in str(
        stage.run("SHOW BINLOG EVENTS IN '{file}' FROM {offset} LIMIT 2".format(**source.position))
    )
    batches = rows_of(source.drain())
    assert values(batches) == stage.run("SELECT * FROM t")
    assert max(len(rows.batch) for rows in batches) < 20


def test_partial_json_updates(server, tap):
    stage = stage_on(server)
    stage.create("t", "id INT PRIMARY KEY, a JSON, doc JSON, qty INT")
    document = """JSON_OBJECT('pad', REPEAT('p', 900), 'n', 1,
        'list', JSON_ARRAY(1, 2.50, 3e0), 'é "k', DATE'2020-01-02')"""
    stage.run(f"INSERT INTO t VALUES (1, '[1]', {document}, 0)")
    source = tap(stage.url)
    for change in (
        "JSON_SET(doc, '$.n', 2)",
        "JSON_SET(doc, '$.aa', JSON_OBJECT('z', 1.10), '$.b', 'new\\n', '$.aa.y', NULL)",
        "JSON_SET(doc, '$.list[last]', 'end', '$.list[9]', 4, '$.n[0]', 5)",
        'JSON_REPLACE(doc, \'$."é \\\\"k"\', 1e20)',
        "JSON_REMOVE(doc, '$.list[last-1]', '$.list[0]', '$.b')",
        "doc",
        "NULL",
    ):
        before = stage.run("SELECT * FROM t")
        stage.run(
            "SET binlog_row_value_options = 'PARTIAL_JSON'", f"UPDATE t SET doc = {change}, qty = qty + 1"
        )
        assert values(rows_of(source.drain())) == before + stage.run("SELECT * FROM t"), change


@pytest.mark.parametrize("outcome", ["COMMIT", "ROLLBACK"])
def test_xa_across_a_restart(stage, follow, outcome):
    stage.create("t", T)
    follower, xid = follow(stage.url), f"'{stage.database}', 'b', 7"
    with follower:
        follower.settle()
        stage.run(f"XA START {xid}", "INSERT INTO t VALUES (1, 'xa')", f"XA END {xid}", f"XA PREPARE {xid}")
        stage.run("INSERT INTO t VALUES (2, 'plain')")
        follower.catch_up()
    with follower:
        before = follower.images(stage.table("t"))
        stage.run(f"XA {outcome} {xid}")
        assert follower.catch_up()[stage.table("t")].status == "live"
    assert before == [("INSERT", 2, "plain")]
    assert follower.images(stage.table("t")) == before + [("INSERT", 1, "xa")] * (outcome == "COMMIT")


def test_xa_in_one_phase_and_compressed(server, tap):
    stage = stage_on(server)
    stage.create("t", T)
    source = tap(stage.url)
    stage.run("XA START 'one'", "INSERT INTO t VALUES (1, 'a')", "XA END 'one'", "XA COMMIT 'one' ONE PHASE")
    assert source.story() == [("INSERT", "t", 1, "a"), ("Committed",)]
    two = ("XA START 'two'", many(2, 1), "XA END 'two'", "XA PREPARE 'two'", "XA COMMIT 'two'")
    stage.run("SET binlog_transaction_compression = ON", *two)
    assert source.story() == [("INSERT", "t", 2, "x" * 1000), ("Prepared",), ("Committed",)]


def test_an_xa_commit_whose_prepare_was_not_seen_holds_every_table(stage, tap):
    stage.create("t", T)
    stage.run("XA START 'early'", "INSERT INTO t VALUES (1, 'a')", "XA END 'early'", "XA PREPARE 'early'")
    source = tap(stage.url)
    stage.run("XA COMMIT 'early'")
    assert source.story() == HELD


def test_xa_rows_that_were_skipped_hold_their_table_at_the_commit(stage, tap):
    stage.create("t", T)
    source = tap(stage.url)
    xa = ("XA START 'min'", "INSERT INTO t (id) VALUES (1)", "XA END 'min'", "XA PREPARE 'min'")
    stage.run("SET binlog_row_image = 'MINIMAL'", *xa)
    prepared = source.story()
    source.stop()
    stage.run("XA COMMIT 'min'")
    assert (prepared, source.story()) == ([*HELD, ("Prepared",)], [*HELD, ("Committed",)])


@pytest.mark.parametrize("undone", [1, 300], ids=["small", "in fragments"])
def test_savepoints_and_a_table_without_transactions(stage, follow, small_steps, undone):
    stage.create("t", T)
    stage.run(f"CREATE TABLE m ({T}) ENGINE = MyISAM")
    with follow(stage.url) as follower:
        follower.settle()
        stage.run(
            *("BEGIN", "SAVEPOINT first", many(5000, 1), "INSERT INTO m VALUES (8, '')", "ROLLBACK TO first"),
            *(many(1, undone), "SAVEPOINT `Sé`", many(1000, undone), "INSERT INTO m VALUES (9, '')"),
            *("SET sql_mode = 'ANSI_QUOTES'", "ROLLBACK TO se", many(2000, 1), "COMMIT"),
            *("BEGIN", many(3000, undone), "INSERT INTO m VALUES (10, '')", "ROLLBACK"),
        )
        assert {state.status for state in follower.catch_up().values()} == {"live"}
    assert [image[1] for image in follower.images(stage.table("t"))] == [*range(1, undone + 1), 2000]
    assert [image[1] for image in follower.images(stage.table("m"))] == [8, 9, 10]


def test_truncate(server, tap):
    stage = stage_on(server)
    stage.create("t", T)
    source = tap(stage.url)
    stage.run("INSERT INTO t VALUES (1, '')", "/* why */ truncate `t`", "INSERT INTO t VALUES (2, '')")
    assert source.story() == [("INSERT", "t", 1, ""), ("Truncated", "t"), ("INSERT", "t", 2, "")]


@pytest.mark.parametrize(
    ("statements", "story"),
    [
        (["UPDATE t SET v = 'b'"], HELD),
        (["DELETE a FROM other JOIN t a"], HELD),
        (["INSERT INTO other SELECT * FROM t", "UPDATE other o SET v = 't'", "DELETE FROM other"], []),
        (["UPDATE seen SET v = 'b'"], HELD),
        (["INSERT INTO triggering VALUES (2, '')"], HELD),
        (["INSERT INTO other VALUES (sneaky(), '')"], HELD),
        (["SELECT sneaky()"], HELD),
        (["INSERT INTO triggering VALUES (2, '')", "DROP TRIGGER copy"], HELD),
        (["CREATE TEMPORARY TABLE t (a INT)", "TRUNCATE t", "DROP TABLE t"], HELD),
    ],
)
def test_writes_logged_as_statements(stage, tap, statements, story):
    for name in ("t", "other", "triggering"):
        stage.create(name, T)
    stage.run(
        "INSERT INTO t VALUES (1, 'a')",
        "CREATE VIEW seen AS SELECT * FROM t",
        "CREATE TRIGGER copy AFTER INSERT ON triggering FOR EACH ROW INSERT INTO t VALUES (NEW.id, '')",
        "CREATE FUNCTION sneaky() RETURNS INT DETERMINISTIC BEGIN DELETE FROM t; RETURN 1; END",
    )
    source = tap(stage.url, tables=Selection(("t", "seen")))
    stage.run("SET binlog_format = 'STATEMENT'", *statements)
    assert list(dict.fromkeys(source.story())) == story


def test_a_user_who_cannot_see_triggers_assumes_them_within_a_database(mysql, stage, tap, account):
    elsewhere = stage_on(mysql)
    stage.create("t", T)
    for place in (stage, elsewhere):
        place.create("other", T)
    url, secret = account(
        mysql, "SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.*", database=stage.database
    )
    source = tap(url, tables=Selection(("t",)), **secret)
    for place, story in ((elsewhere, []), (stage, HELD)):
        place.run("SET binlog_format = 'STATEMENT'", "INSERT INTO other VALUES (1, '')")
        assert source.story() == story


@pytest.mark.parametrize("image", ["MINIMAL", "NOBLOB"])
def test_partial_row_images_are_completed_from_the_journal(stage, follow, image):
    stage.create("t", "id INT PRIMARY KEY, v TEXT, n INT")
    stage.create("keyless", "id INT, v TEXT, n INT")
    stage.run(*(f"INSERT INTO {name} VALUES (1, 'a', 0), (2, 'b', NULL)" for name in ("t", "keyless")))
    with follow(stage.url) as follower:
        follower.settle()
        for name in ("t", "keyless"):
            changes = (f"UPDATE {name} SET n = 5 WHERE id = 1", f"UPDATE {name} SET id = id + 10")
            stage.run(f"SET binlog_row_image = '{image}'", *changes, f"DELETE FROM {name} WHERE id = 12")
        assert {state.status for state in follower.catch_up().values()} == {"live"}
    for name in ("t", "keyless"):
        assert follower.rows(stage.table(name)) == Counter([(11, "a", 5)])


def test_rows_that_the_log_does_not_complete_hold_their_table(stage, tap):
    stage.create("t", "id INT PRIMARY KEY, doc JSON, n INT DEFAULT 3")
    stage.create("u", T)
    source = tap(stage.url)
    minimal = "SET binlog_row_image = 'MINIMAL', binlog_row_value_options = 'PARTIAL_JSON'"
    insert = "INSERT INTO t (id, doc) VALUES (1, JSON_ARRAY(1, REPEAT('p', 900)))"
    stage.run(minimal, "BEGIN", "INSERT INTO u VALUES (1, '')", insert, "COMMIT")
    assert source.story() == [*HELD, ("INSERT", "u", 1, "")]
    stage.run(minimal, "UPDATE t SET doc = JSON_SET(doc, '$[0]', 2)")
    assert source.story() == HELD


def test_what_the_log_does_not_tell_is_repaired(stage, follow):
    stage.create("t", T)
    stage.run("INSERT INTO t VALUES (1, 'a')")
    with follow(stage.url) as follower:
        follower.settle()
        stage.run("SET binlog_format = 'STATEMENT'", "UPDATE t SET v = 'b'")
        assert_equal(follower, stage)


def test_an_incident_holds_every_table(spare, tap):
    stage = stage_on(spare)
    stage.run(f"CREATE TABLE t ({T}) ENGINE = MyISAM")
    source = tap(stage.url)
    spare.run("SET GLOBAL binlog_stmt_cache_size = 4096, GLOBAL max_binlog_stmt_cache_size = 4096")
    try:
        with pytest.raises(Exception, match="max_binlog_stmt_cache_size"):
            stage.run(many(0, 100))
    finally:
        spare.run("SET GLOBAL max_binlog_stmt_cache_size = DEFAULT, GLOBAL binlog_stmt_cache_size = DEFAULT")
    [event] = source.drain()
    assert (lines(event), "incident" in event.cause) == (HELD, True)


def test_two_readers_do_not_displace_each_other(stage, tap):
    stage.create("t", T)
    readers = [tap(stage.url + "?server-id=77"), tap(stage.url + "?server-id=77"), tap(stage.url)]
    stage.run("INSERT INTO t VALUES (1, 'a')")
    assert [reader.story() for reader in readers] == [[("INSERT", "t", 1, "a")]] * 3


def test_older_and_further_events_that_settings_bring(mysql_server, tap):
    settings = {"log_bin_use_v1_row_events": "ON", "binlog_rows_query_log_events": "ON"}
    server = mysql_server("8.0", binlog_row_event_max_size=256, max_binlog_size=4096, **settings)
    stage = stage_on(server)
    stage.run("CREATE TABLE t (id INT PRIMARY KEY, v VARCHAR(300)) ENGINE = MEMORY")
    source = tap(stage.url)
    rows = [(i, "x" * 300) for i in range(20)]
    stage.run(f"INSERT INTO t VALUES {', '.join(map(str, rows))}", "UPDATE t SET v = NULL WHERE id = 0")
    expected = [("INSERT", "t", *row) for row in rows]
    assert source.story() == [*expected, ("BEFORE", "t", *rows[0]), ("AFTER", "t", 0, None)]
    source.close()
    server.stop()
    server.start()
    stage.run("SELECT * FROM t")  # whereupon the server logs that the restart emptied it
    assert source.story() in ([("Truncated", "t")], [("Unreadable", "t")])
    server.stop()
