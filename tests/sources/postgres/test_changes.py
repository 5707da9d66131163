"""Rows: what the log leaves out, tables without keys, truncation and large transactions."""

from collections import Counter

import pytest

from tailrace.model.changes import Op
from tailrace.model.errors import TailraceError
from tailrace.model.events import Committed, Fragment
from tailrace.sources.postgres import log, snapshot
from tests.columns import notices
from tests.sources.postgres.following import Tap, batches, kinds, source_of
from tests.sources.postgres.test_values import snapshot as read_all
from tests.sources.postgres.test_values import values

TOASTED = (
    "CREATE TABLE t (id int PRIMARY KEY, n int, body text)",
    "ALTER TABLE t ALTER body SET STORAGE EXTERNAL",
)
BODY = "q" * 20000


def images(events):
    return [
        (Op(op).name, absent, *row)
        for rows in batches(events)
        for op, absent, row in zip(
            rows.batch["op"].to_pylist(), rows.batch["absent"].to_pylist(), values([rows]), strict=True
        )
    ]


def test_what_the_log_leaves_out_is_absent_and_not_null(db):
    db.run(*TOASTED, f"INSERT INTO t VALUES (1, 0, '{BODY}')")
    with Tap(db) as tap:
        db.run("UPDATE t SET n = NULL", "UPDATE t SET id = 2")
        db.run("ALTER TABLE t REPLICA IDENTITY FULL", "UPDATE t SET n = 1", "UPDATE t SET body = NULL")
        db.run("ALTER TABLE t REPLICA IDENTITY DEFAULT", "DELETE FROM t")
        assert images(tap.drain()) == [
            ("BEFORE", b"\6", 1, None, None),
            ("AFTER", b"\4", 1, None, None),
            ("BEFORE", b"\6", 1, None, None),
            ("AFTER", b"\4", 2, None, None),
            ("BEFORE", None, 2, None, BODY),
            ("AFTER", None, 2, 1, BODY),
            ("BEFORE", None, 2, 1, BODY),
            ("AFTER", None, 2, 1, None),
            ("DELETE", b"\6", 2, None, None),
        ]


def test_a_toasted_key_comes_from_the_old_row(db):
    key = "k" * 2500
    db.run("CREATE TABLE t (id text PRIMARY KEY, n int)", "ALTER TABLE t ALTER id SET STORAGE EXTERNAL")
    with Tap(db) as tap:
        db.run(f"INSERT INTO t VALUES ('{key}', 0)", "UPDATE t SET n = 1")
        assert images(tap.drain())[1:] == [("BEFORE", b"\2", key, None), ("AFTER", None, key, 1)]


@pytest.mark.one_version
def test_toast_survives_updates_and_key_moves_even_during_the_snapshot(db, follow):
    db.run(*TOASTED, f"INSERT INTO t VALUES (1, 0, '{BODY}'), (-1, 0, '{BODY}x')")
    with follow(db) as copy:
        copy.cluster.between = lambda _: db.run(
            "UPDATE t SET id = id + 1 WHERE id > 0", "UPDATE t SET n = n + 1"
        )
        copy.settle()
        copy.assert_followed()
        db.run("UPDATE t SET n = 100", "UPDATE t SET id = id * 100")
        copy.assert_followed()
        db.run("UPDATE t SET body = NULL WHERE id < 0")
        copy.assert_followed()


@pytest.mark.one_version
def test_identical_rows_without_a_key_are_counted(db, follow):
    db.run("CREATE TABLE t (v text)", "ALTER TABLE t REPLICA IDENTITY FULL")
    with follow(db) as copy:
        copy.settle()
        db.run(
            "INSERT INTO t VALUES ('x'), ('x'), ('x'), (NULL)",
            "DELETE FROM t WHERE ctid = '(0,1)' OR v IS NULL",
        )
        assert copy.held() == {}
        assert copy.rows(copy.table()) == Counter({("x",): 2})


@pytest.mark.parametrize(
    "definition",
    [
        "(id int)",
        "(id int PRIMARY KEY DEFERRABLE)",
        "(id int PRIMARY KEY); ALTER TABLE t REPLICA IDENTITY NOTHING",
    ],
)
@pytest.mark.one_version
def test_a_table_with_no_identity_is_held_and_its_updates_still_work(db, follow, definition):
    fix = 'ALTER TABLE "public"."t" REPLICA IDENTITY FULL;'
    db.run(f"CREATE TABLE t {definition}", "INSERT INTO t VALUES (1), (2), (9)")
    assert [finding.fix for finding in source_of(db).check()] == [fix]
    with follow(db) as copy:
        db.run("UPDATE t SET id = id + 10", "DELETE FROM t WHERE id = 19")
        with pytest.raises(TailraceError, match=fix):
            copy.settle()
        db.run(fix)
        copy.settle()
        db.run("UPDATE t SET id = 23 - id" if "DEFERRABLE" in definition else "UPDATE t SET id = -id")
        copy.assert_followed()


def test_a_table_that_loses_its_key_leaves_the_publication(newest, follow):
    newest.run("CREATE TABLE t (id int PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    with follow(newest) as copy:
        copy.settle()
        newest.run("ALTER TABLE t DROP CONSTRAINT t_pkey")
        assert "REPLICA IDENTITY FULL" in copy.held()["t"]
        newest.run("UPDATE t SET id = 2", "ALTER TABLE t ADD PRIMARY KEY (id)")
        copy.assert_repaired("can now be captured")


@pytest.mark.one_version
def test_the_identity_index_is_the_key(db, follow):
    db.run(
        "CREATE TABLE t (id int PRIMARY KEY, code text NOT NULL, v int)",
        "CREATE UNIQUE INDEX by_code ON t (code) INCLUDE (v)",
        "ALTER TABLE t REPLICA IDENTITY USING INDEX by_code",
        "INSERT INTO t VALUES (1, 'a', 0), (2, 'b', 0)",
    )
    with follow(db) as copy:
        copy.settle()
        db.run(
            "UPDATE t SET id = 3 WHERE id = 1",
            "UPDATE t SET code = 'c' WHERE id = 2",
            "DELETE FROM t WHERE id = 3",
        )
        copy.assert_followed()
        assert [column.name for column in copy.schema(copy.table()).key_columns] == ["code"]
        db.run("ALTER TABLE t REPLICA IDENTITY DEFAULT", "UPDATE t SET id = 7")
        copy.assert_repaired("key changed")


def test_generated_columns_are_copied_where_the_log_has_them(db, follow):
    virtual = ", v int GENERATED ALWAYS AS (n + 1) VIRTUAL" if db.version >= 18 else ""
    db.run(f"CREATE TABLE t (id int PRIMARY KEY, g int GENERATED ALWAYS AS (n * 2) STORED, n int{virtual})")
    db.run("INSERT INTO t (id, n) VALUES (1, 1), (2, 2)")
    with follow(db) as copy:
        copy.settle()
        db.run("UPDATE t SET n = 5 WHERE id = 1")
        copy.assert_followed(columns="id, g, n" if virtual else "id, n")
        assert f"without {'v' if virtual else 'g'}:" in notices(copy)[0]


def test_a_virtual_column_with_full_identity_is_not_published(newest, follow):
    newest.run(
        "CREATE TABLE t (n int, v int GENERATED ALWAYS AS (n) VIRTUAL)", "ALTER TABLE t REPLICA IDENTITY FULL"
    )
    with follow(newest) as copy:
        newest.run("INSERT INTO t VALUES (1)", "UPDATE t SET n = 2")
        assert "primary key" in copy.held()["t"]


def test_a_truncate_takes_its_place_within_a_transaction(db, follow):
    db.run("CREATE TABLE t (id int PRIMARY KEY)", "CREATE TABLE u (id int PRIMARY KEY)")
    with follow(db) as copy:
        copy.settle()
        both = "INSERT INTO t VALUES ({0}); INSERT INTO u VALUES ({0})"
        db.run(
            "BEGIN", both.format(1), "TRUNCATE t, u", both.format(2), "TRUNCATE t", both.format(3), "COMMIT"
        )
        copy.assert_followed("t")
        copy.assert_followed("u")
        assert (
            len([f for f in copy.track.footers(0, copy.track.head()) if any(p.rows for p in f.delivered())])
            == 1
        )


def test_many_rows_at_one_lsn_pass_in_bounded_steps_and_survive_a_restart(db, monkeypatch):
    monkeypatch.setattr(log, "STEP_BYTES", 20_000)
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    with Tap(db) as tap:
        with db.connect() as connection, connection.cursor().copy("COPY t FROM STDIN") as copy:
            copy.write("".join(f"{n}\n" for n in range(5000)))
        db.run("INSERT INTO t VALUES (5000)")
        assert kinds(next(events for events in tap.steps() if events)) == ["Fragment"]
        tap.log.acknowledge(tap.position)
    with Tap(db, bookmark=tap.bookmark()) as tap:
        steps = [tap.first, *tap.steps()]
    events = [event for step in steps for event in step]
    assert max(sum(rows.batch.nbytes for rows in batches(step)) for step in steps) < 25_000
    assert values(batches(events)) == [(n,) for n in range(5001)]
    assert [n for rows in batches(events) for n in rows.batch["order"].to_pylist()] == [*range(5000), 0]
    assert len({event.name for event in events if isinstance(event, Fragment | Committed)}) == 1
    assert kinds(events)[-2:] == ["Committed", "Changes"]


def test_a_transaction_has_the_servers_own_id_and_none_of_its_undone_rows(db):
    db.run("CREATE TABLE t (id int PRIMARY KEY)")
    with Tap(db) as tap, db.connect(autocommit=False) as connection:
        connection.execute("INSERT INTO t VALUES (1); SAVEPOINT s; INSERT INTO t VALUES (2); ROLLBACK TO s")
        connection.execute("SELECT pg_logical_emit_message(true, 'tailrace', 'not ours')")
        xid, now = connection.execute("SELECT pg_current_xact_id()::text::int8, now()").fetchone()
        connection.commit()
        (changes,) = tap.drain()
    (row,) = changes.transactions.to_pylist()
    assert values(changes.rows) == [(1,)]
    assert (row["xid"], row["id"]) == (xid, f"{xid}:{row['lsn']}")
    assert 0 <= (row["commit_time"] - now).total_seconds() < 60


@pytest.mark.parametrize(
    ("columns", "row"),
    [
        ("k int8, PRIMARY KEY (k)", "n * n * (n % 2 * 2 - 1)"),
        ("k text COLLATE blind, PRIMARY KEY (k)", "(ARRAY['a', 'B', 'é''%'])[n % 3 + 1] || n"),
        ("a timestamptz, b uuid, PRIMARY KEY (a, b)", "to_timestamp(n / 500), md5(n::text)::uuid"),
    ],
)
def test_ranges_are_even_and_hold_each_row_once(newest, monkeypatch, columns, row):
    monkeypatch.setattr(snapshot, "RANGE_BYTES", 50_000)
    newest.run(
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        f"CREATE TABLE t ({columns})",
        f"INSERT INTO t SELECT {row} FROM generate_series(1, 6000) n",
    )
    with Tap(newest) as tap:
        read = read_all(tap)
    sizes = [len(rows.batch) for rows in read]
    assert len(sizes) > 3
    assert max(sizes) < 1.5 * min(sizes)
    assert len(set(values(read))) == sum(sizes) == 6000


def test_a_key_that_changes_only_its_case_moves(newest, follow):
    newest.run(
        "CREATE COLLATION blind (provider = icu, locale = 'und-u-ks-level1', deterministic = false)",
        "CREATE TABLE t (k text COLLATE blind PRIMARY KEY)",
        "INSERT INTO t VALUES ('a1'), ('B2')",
    )
    with follow(newest) as copy:
        copy.settle()
        newest.run("UPDATE t SET k = 'A1' WHERE k = 'a1'")
        copy.assert_followed()
