"""What the log does not say. Each change is made while capture runs, and while it is stopped."""

from contextlib import contextmanager

import pytest

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.spec import Selection
from tests.sources.postgres.following import Tap, batches, kinds

TABLE = (
    "CREATE TYPE mood AS ENUM ('ok'); CREATE TYPE pair AS (x int)",
    "CREATE TABLE t (id int PRIMARY KEY, m mood[][], p pair, a varchar(9), b varchar(9))",
    "INSERT INTO t VALUES (1, '{ok}', '(1)', 'A', 'B')",
)
PARTITIONED = (
    "CREATE TABLE t (id int PRIMARY KEY, v text) PARTITION BY RANGE (id)",
    "CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (50)",
    "CREATE TABLE t1 (v text, id int NOT NULL)",
    "ALTER TABLE t ATTACH PARTITION t1 FOR VALUES FROM (50) TO (100)",
    "INSERT INTO t VALUES (1, 'a'), (51, 'b')",
)
NEW = "FOR VALUES FROM (100) TO (200)"
ROW = "INSERT INTO t (id) SELECT max(id) + 1 FROM t"


@contextmanager
def after(copy, statements, late):
    with copy:
        copy.settle()
        if not late:
            copy.database.run(*statements)
            yield
            return
    copy.database.run(*statements)
    with copy:
        yield


def assert_equal(copy):
    """As text, which psycopg and Tailrace agree on for any type."""
    names = [column.name for column in copy.schema(copy.table()).columns]
    with copy.database.connect() as connection:
        assert names == [column.name for column in connection.execute("TABLE t").description]
    copy.assert_equal(columns=", ".join({"m": "m::text", "p": "p::text"}.get(n, f'"{n}"') for n in names))


@pytest.mark.parametrize("late", [False, True], ids=["live", "late"])
@pytest.mark.one_version
def test_harmless_changes_need_no_repair(db, follow, late):
    db.run(*TABLE)
    rounds = [
        [
            "UPDATE t SET a = 'old'",
            "ALTER TABLE t RENAME a TO z",
            "UPDATE t SET b = z",
            "ALTER TABLE t RENAME id TO k",
        ],
        ["ALTER TABLE t RENAME k TO id", "ALTER TABLE t ALTER b TYPE text"],
        ["ALTER TABLE t ADD c int", ROW, "UPDATE t SET c = 1", "ALTER TABLE t ADD d date", ROW],
        [
            "BEGIN",
            "ALTER TABLE t ADD e int",
            "UPDATE t SET e = 2",
            "COMMIT",
            "ALTER TYPE mood ADD VALUE 'new'",
        ],
        [ROW, "ALTER TABLE t DROP b", ROW, "ALTER TABLE t ALTER c SET DEFAULT 3", ROW],
        ["VACUUM FULL t", "CLUSTER t USING t_pkey", "CREATE INDEX ON t (z)", ROW],
        ["ALTER TABLE t ADD tier int NOT NULL DEFAULT 3", "ALTER TABLE t ALTER tier SET DEFAULT 4", ROW],
        ["ALTER TABLE t ADD at timestamptz DEFAULT now(), ADD s text DEFAULT '{\"a\", it''s}'"],
        [
            "ALTER TABLE t ADD raw bytea DEFAULT '\\x00ff', ADD n numeric(5, 2) DEFAULT 1.5",
            "UPDATE t SET c = 9",
        ],
    ]
    copy = follow(db)
    for statements in rounds:
        with after(copy, statements, late):
            assert copy.held() == {}
            assert_equal(copy)
    assert {column.name: column.id for column in copy.schema(copy.table()).columns}["z"] == 4


UPSETTING = {
    "rewrote i": ["ALTER TABLE t ADD tier int NOT NULL DEFAULT 3 + random()"],
    "only a read can give": [
        "ALTER TABLE t ADD until date DEFAULT 'infinity'",
        "UPDATE t SET until = NULL",
        "ALTER TABLE t ALTER until DROP DEFAULT",
    ],
    "rewrote": ["ALTER TABLE t ALTER a TYPE varchar(9) USING lower(a)"],
    "taken the name b": ["ALTER TABLE t DROP b, ADD b varchar(9)"],
    "taken the name a": [
        "ALTER TABLE t RENAME a TO x; ALTER TABLE t RENAME b TO a; ALTER TABLE t RENAME x TO b"
    ],
    "type of a changed": ["ALTER TABLE t ALTER a TYPE int USING 5"],
    "type of m was altered": ["ALTER TYPE mood RENAME VALUE 'ok' TO 'fine'"],
    "type of p was altered": ["ALTER TYPE pair ADD ATTRIBUTE y int"],
    "rewrote it": ["ALTER TABLE t ADD serial serial"],
    "added and dropped again": [
        "ALTER TABLE t ADD n int; UPDATE t SET n = 1; ALTER TABLE t DROP n, ADD n int"
    ],
    "taken its name": [
        "CREATE TABLE s (LIKE t INCLUDING INDEXES); ALTER TABLE s DROP serial, ALTER tier SET DEFAULT 3;"
        "INSERT INTO s (id) VALUES (7); DROP TABLE t;"
        "ALTER TABLE s RENAME TO t"
    ],
}


@pytest.mark.parametrize(
    "late", [False, pytest.param(True, marks=pytest.mark.campaign)], ids=["live", "late"]
)
@pytest.mark.one_version
def test_changes_that_alter_old_rows_are_repaired(db, follow, late):
    db.run(*TABLE)
    copy = follow(db)
    for cause, statements in UPSETTING.items():
        with after(copy, statements, late):
            assert cause in copy.held()["t"]
            copy.settle()
            db.run(ROW)
            assert copy.held() == {}
            assert_equal(copy)


def test_an_alter_amid_a_transactions_rows_is_repaired(newest, follow):
    newest.run(*TABLE)
    statements = ["BEGIN", ROW, "ALTER TABLE t DROP a", ROW, "COMMIT"]
    with after(copy := follow(newest), statements, late=True):
        assert copy.held() == {"t": "it was altered amid a transaction's rows"}
        copy.settle()
        assert_equal(copy)


def test_a_change_is_reported_in_its_place_and_before_a_later_mark(db):
    db.run(*TABLE)
    with Tap(db) as tap:
        db.run(ROW, "ALTER TABLE t RENAME a TO z", ROW, "ALTER TABLE t DROP b")
        events = tap.drain()
        assert kinds(events) == ["Changes", "Altered", "Changes", "Altered"]
        assert [rows.schema.columns[3].name for rows in batches(events)] == ["a", "z"]
        db.run(ROW, "DROP TABLE t")
        assert kinds(tap.drain()) == ["Changes", "Gone"]


def test_a_read_under_an_old_schema_is_refused(newest):
    newest.run(*TABLE)
    with Tap(newest) as tap:
        ((table, schema),) = tap.schemas.items()
        for statement in "ALTER TABLE t DROP b, ADD b varchar(9)", "DROP TABLE t":
            newest.run(statement)
            with pytest.raises(Unavailable):
                list(tap.partition.read(table, schema, {}))


@pytest.mark.parametrize(
    "late", [pytest.param(False, marks=pytest.mark.one_version), True], ids=["live", "late"]
)
def test_partitions_are_one_table(db, follow, late):
    db.run(*PARTITIONED)
    copy = follow(db)
    followed = [
        f"CREATE TABLE t2 PARTITION OF t {NEW}",
        "INSERT INTO t VALUES (150, 'c')",
        "UPDATE t SET id = 52 WHERE id = 1",
    ]
    with after(copy, followed, late):
        copy.assert_followed()
        assert [table.name for table in copy.catch_up()] == ["t"]
    with after(copy, ["TRUNCATE t", "INSERT INTO t VALUES (1, 'a'), (51, 'b'), (150, 'c')"], late):
        copy.assert_followed()
    attach = f"ALTER TABLE t ATTACH PARTITION t{{}} {NEW}"
    for cause, statement in {
        "detached": "ALTER TABLE t DETACH PARTITION t2",
        "has rows that the log does not": attach.format(2),
        "published or attached": f"ALTER TABLE t DETACH PARTITION t2; DELETE FROM t2; {attach.format(2)}",
        "truncated": "TRUNCATE t1",
        "dropped": "DROP TABLE t2",
        "has rows": f"CREATE TABLE t3 (LIKE t); INSERT INTO t3 VALUES (160); {attach.format(3)}",
    }.items():
        with after(copy, [statement], late):
            copy.assert_repaired(cause)


def test_a_new_partition_with_no_identity_is_not_published(db, follow):
    db.run(
        "CREATE TABLE t (id int) PARTITION BY RANGE (id)",
        "CREATE TABLE t0 PARTITION OF t FOR VALUES FROM (0) TO (50); ALTER TABLE t0 REPLICA IDENTITY FULL",
    )
    with follow(db) as copy:
        copy.settle()
        db.run(
            f"CREATE TABLE t2 PARTITION OF t {NEW}; INSERT INTO t VALUES (1), (150); UPDATE t SET id = id + 1"
        )
        assert 'ALTER TABLE "public"."t2" REPLICA IDENTITY FULL;' in copy.held()["t"]
        db.run("ALTER TABLE t2 REPLICA IDENTITY FULL")
        copy.settle()
        db.run("UPDATE t SET id = id + 1")
        copy.assert_followed()


def test_children_by_inheritance_are_tables_of_their_own(newest, follow):
    newest.run(
        "CREATE TABLE t (id int PRIMARY KEY)",
        "CREATE TABLE child () INHERITS (t)",
        "INSERT INTO child VALUES (2)",
    )
    with follow(newest, tables=Selection(("t",))) as copy:
        copy.settle()
        newest.run("INSERT INTO t VALUES (1)", "UPDATE t SET id = id + 10")
        assert copy.held() == {}
        assert list(copy.rows(copy.table())) == [(11,)]


def test_someone_elses_publication_is_watched_and_never_changed(newest, follow):
    newest.run(*PARTITIONED, 'CREATE PUBLICATION "It\'s" FOR TABLE t WITH (publish_via_partition_root)')
    alter = 'ALTER PUBLICATION "It\'s"'
    with follow(newest, "publication=It's") as copy:
        copy.settle()
        newest.run("UPDATE t SET v = 'new'")
        copy.assert_followed()
        newest.run("TRUNCATE t1")
        copy.assert_repaired("may have been truncated")
        newest.run(f"{alter} DROP TABLE t; INSERT INTO t VALUES (2); {alter} ADD TABLE t")
        copy.assert_repaired("published")
        for change, cause in {
            "SET TABLE t WHERE (id > 1)": "row filter",
            "SET TABLE t (id)": "column list",
            "DROP TABLE t": "ADD TABLE",
            "SET (publish = 'insert')": "leaves out some kinds",
        }.items():
            newest.run(f"{alter} {change}")
            with pytest.raises(TailraceError, match=cause):
                copy.settle()
    assert newest.run("SELECT count(*) FROM pg_publication_rel") == [(0,)]


def test_a_renamed_table_is_gone_and_found(newest, follow):
    newest.run(*TABLE)
    with follow(newest) as copy:
        copy.settle()
        newest.run(ROW, "ALTER TABLE t RENAME TO u", "INSERT INTO u (id) VALUES (9)")
        copy.settle()
        newest.run("DELETE FROM u WHERE id = 1")
        assert {t.name: state.status for t, state in copy.catch_up().items()} == {"t": "gone", "u": "live"}
        assert sorted(row[0] for row in copy.rows(copy.table("u"))) == [2, 9]


def test_without_snapshots_a_new_table_is_held_only_if_rows_were_missed(newest, follow):
    with follow(newest, snapshot="never") as copy:
        newest.run(
            "CREATE TABLE t (id int PRIMARY KEY); CREATE TABLE u (LIKE t INCLUDING ALL);"
            "INSERT INTO u VALUES (1)"
        )
        assert list(copy.held()) == ["u"]
        newest.run("INSERT INTO t VALUES (1)")
        copy.catch_up()
        copy.assert_equal()
