"""Schema changes, and capture instances that come and go."""

from collections import Counter
from contextlib import closing

import pytest

from tailrace.capture.scribe import Scribe
from tailrace.model.errors import TailraceError
from tailrace.model.events import Changes, Found, Notice
from tailrace.plugins import open_source
from tailrace.sources.sqlserver import manager
from tailrace.sources.sqlserver.ddl import Ddl
from tailrace.sources.sqlserver.session import Use
from tests.columns import notices
from tests.harness import eventually


def settled(db, **parameters):
    follower = db.follower(**parameters)
    with follower:
        follower.settle()
    return follower


def play(follower, late, *steps):
    """While it follows, or while it is down."""
    if late:
        for step in steps:
            step()
    with follower:
        for step in () if late else steps:
            step()
            follower.catch_up()
        return follower.catch_up()


@pytest.mark.parametrize("late", [False, True], ids=["live", "read late"])
def test_the_switch_to_a_second_instance_neither_skips_nor_repeats(db, late):
    db.run("INSERT INTO t VALUES (1, 'a'), (2, 'b')")
    follower, table = settled(db), db.table("t")
    states = play(
        follower,
        late,
        lambda: db.run(
            "ALTER TABLE t ADD note varchar(9)", "UPDATE t SET v = 'A', note = 'early' WHERE id = 1"
        ),
        lambda: db.enable("t", "second"),
        lambda: db.run("UPDATE t SET v = 'B', note = 'late' WHERE id = 2"),
    )
    assert states[table].status == "live"
    with follower:
        assert follower.mend_stale() == [table]
    assert follower.images(table)[2:] == [
        ("BEFORE", 1, "a"),
        ("AFTER", 1, "A"),
        ("BEFORE", 2, "b", None),
        ("AFTER", 2, "B", "late"),
        ("BEFORE", 1, "A", None),
        ("AFTER", 1, "A", "early"),  # which neither instance recorded
    ]
    assert "@capture_instance = N'dbo_t'" in notices(follower)[-2]


def test_a_new_column_is_told_of_with_the_statement_that_captures_it(db):
    follower, table = settled(db), db.table("t")
    with follower:
        db.run("ALTER TABLE t ADD n INT")
        follower.catch_up()
        (notice,) = notices(follower)
        db.run(notice.partition("To copy them: ")[2])
        follower.catch_up()  # in a database where nothing else happens
        db.disable("t", "dbo_t")
        db.run("INSERT INTO t VALUES (1, 'a', 5)")
        assert follower.catch_up()[table].status == "live"
    assert follower.images(table) == [("INSERT", 1, "a", 5)]


def test_a_narrower_second_instance_is_read_only_once_the_first_is_gone(db):
    follower = settled(db)
    db.enable("t", "narrow", ", @captured_column_list = N'id'")
    play(
        follower,
        False,
        lambda: db.run("INSERT INTO t VALUES (1, 'a')"),
        lambda: db.disable("t", "dbo_t") or db.run("INSERT INTO t VALUES (2, 'b')"),
    )
    assert follower.images(db.table("t")) == [("INSERT", 1, "a"), ("INSERT", 2)]


def test_a_dropped_column_goes_where_the_log_drops_it(db):
    follower = settled(db)
    db.run("INSERT INTO t VALUES (1, 'kept')", "ALTER TABLE t DROP COLUMN v", "INSERT INTO t VALUES (2)")
    db.run("ALTER TABLE t ADD v VARCHAR(20)", "INSERT INTO t VALUES (3, 'another column')")
    play(follower, True)
    assert follower.images(db.table("t")) == [("INSERT", 1, "kept"), ("INSERT", 2), ("INSERT", 3)]


@pytest.mark.parametrize(
    ("changes", "status", "stale"),
    [
        (["v VARCHAR(200)"], "live", False),
        pytest.param(["v CHAR(20)"], "repair", False, marks=pytest.mark.campaign),
        (["v INT"], "repair", False),
        (["v INT", "v VARCHAR(20)"], "live", True),
    ],
)
def test_a_type_change_is_a_repair_unless_it_keeps_every_value(db, changes, status, stale):
    db.run("INSERT INTO t VALUES (1, '007')")
    follower, table = settled(db), db.table("t")
    db.run(*(f"ALTER TABLE t ALTER COLUMN {change}" for change in changes), "INSERT INTO t VALUES (2, '8')")
    db.captured()
    with follower:
        state = follower.catch_up()[table]
        assert (state.status, bool(state.stale)) == (status, stale)
        follower.settle()
        follower.mend_stale()
    assert follower.rows(table) == db.rows("t")


def test_a_table_is_not_taken_for_copied_while_cdc_is_off_for_it(db):
    db.create("other", "id INT PRIMARY KEY")
    follower, table = settled(db), db.table("t")
    with follower:
        db.disable("t")
        db.run("INSERT INTO t VALUES (1, 'unseen')", "INSERT INTO other VALUES (1)")
        assert follower.catch_up()[table].cause == "CDC is switched off for it"
        with pytest.raises(TailraceError, match="switched off") as raised:
            follower.settle()
        db.run(raised.value.remedy.removeprefix("Run: "))
        follower.settle()
    assert follower.rows(table) == db.rows("t")
    assert follower.images(db.table("other")) == [("INSERT", 1)]


def test_an_instance_that_was_replaced_while_nobody_read_means_a_repair(db):
    follower, table = settled(db), db.table("t")
    db.disable("t")
    db.run("INSERT INTO t VALUES (1, 'unseen')")
    db.enable("t")
    with follower:
        assert follower.catch_up()[table].status == "repair"
        follower.settle()
    assert play(follower, True)[table].status == "live", "and only one"
    assert follower.rows(table) == db.rows("t")


def test_tables_that_trade_names_are_repaired(db):
    db.create("u", "id INT PRIMARY KEY, v VARCHAR(20)")
    db.run("INSERT INTO t VALUES (1, 't')", "INSERT INTO u VALUES (2, 'u')")
    follower = settled(db)
    db.run("EXEC sp_rename 't', 'x'", "EXEC sp_rename 'u', 't'", "EXEC sp_rename 'x', 'u'")
    with follower:
        follower.settle()
    assert follower.rows(db.table("t")) == Counter([(2, "u")])


def test_a_key_counts_only_from_an_instance_that_was_made_with_it(db):
    db.create("heap", "id INT NOT NULL, v VARCHAR(9)")
    follower, table = settled(db), db.table("heap")
    db.run("INSERT INTO heap VALUES (1, 'a'), (1, 'b')", "DELETE FROM heap WHERE v = 'b'")
    db.run("ALTER TABLE heap ADD PRIMARY KEY (id)")
    with follower:
        follower.settle()
        assert (follower.schema(table).key, follower.rows(table)) == ((), Counter([(1, "a")]))
        db.enable("heap", "keyed")
        follower.settle()
    assert (follower.schema(table).key, follower.rows(table)) == ((1,), Counter([(1, "a")]))


def test_manage_cdc_enables_rolls_and_cleans_up(tenants):
    db = tenants(cdc=False)
    db.run("CREATE TABLE t (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1)")
    follower, table = db.follower(manage_cdc=True), db.table("t")
    with follower:
        follower.settle()
        for n in (2, 3):
            old = db.instances()
            db.run(f"ALTER TABLE t ADD c{n} INT", f"INSERT INTO t (id, c{n}) VALUES ({n}, {n})")
            assert follower.catch_up()[table].status == "live"
            follower.mend_stale()
            assert follower.rows(table) == db.rows("t")
            eventually(lambda old=old: len(now := db.instances()) == 1 and now != old)
        db.run("CREATE TABLE u (id INT PRIMARY KEY)", "INSERT INTO u VALUES (1)")
        follower.settle()
    assert follower.rows(db.table("u")) == db.rows("u")
    assert len(open_source(follower.spec).drop(db.name)) == 2
    assert db.instances() == []


def test_manage_cdc_leaves_another_s_instance_and_what_it_omits_alone(tenants):
    db = tenants()
    db.run("CREATE TABLE t (id INT PRIMARY KEY, secret INT)", "INSERT INTO t VALUES (1, 42)")
    db.enable("t", "theirs", ", @captured_column_list = N'id'")
    follower, table = db.follower(manage_cdc=True), db.table("t")
    with follower:
        follower.settle()
        assert db.instances() == ["theirs"]
        db.run("ALTER TABLE t ADD CONSTRAINT once UNIQUE (secret)")  # which does not add it
        for column in "ab":
            db.run(f"ALTER TABLE t ADD {column} INT NOT NULL DEFAULT 7")
            follower.settle()
            follower.mend_stale()
    assert follower.content(table).to_pylist() == [{"id": 1, "a": 7, "b": 7}]
    open_source(follower.spec).drop(db.name)
    assert db.instances() == ["theirs"]


def test_manage_cdc_waits_for_a_locked_table_while_the_others_flow(db, monkeypatch):
    monkeypatch.setattr(manager, "LOCKING", Use(lock_seconds=0))
    monkeypatch.setattr(manager, "RETRY_SECONDS", 0.2)
    follower = settled(db)
    db.run("CREATE TABLE u (id INT PRIMARY KEY)", "INSERT INTO t VALUES (1, 'a')")
    db.captured()
    with closing(db.source(manage_cdc=True).open(db.name).follow(Scribe(follower.track).bookmark())) as log:
        with db.server.connect(db.name) as writer:
            writer.cursor().execute("BEGIN").execute("INSERT INTO u VALUES (1)")
            assert [type(event) for event in log.poll(1).events] == [Changes, Notice]
        assert [type(event) for event in eventually(lambda: log.poll(0.1).events)] == [Found]


def test_a_column_that_one_migration_drops_and_adds_again_loses_its_values(db):
    db.run("INSERT INTO t VALUES (1, 'old')")
    follower = settled(db)
    db.run(
        "BEGIN",
        "ALTER TABLE t DROP COLUMN v",
        "ALTER TABLE t ADD v VARCHAR(20)",
        "EXEC sys.sp_cdc_enable_table N'dbo', N't', N'second', @role_name = NULL",
        "COMMIT",
    )
    with follower:
        follower.settle()
    assert follower.rows(db.table("t")) == Counter([(1, None)])


def test_a_large_column_that_is_narrowed_gives_no_wrong_old_value(db):
    db.create("heap", "n INT, body VARCHAR(MAX)")
    db.run("INSERT INTO heap VALUES (1, 'a')")
    follower = settled(db)
    db.run("UPDATE heap SET n = 2", "ALTER TABLE heap ALTER COLUMN body VARCHAR(9)")
    db.captured()
    with follower:
        follower.settle()
    assert ("BEFORE", 1, None) not in follower.images(db.table("heap"))
    assert follower.rows(db.table("heap")) == Counter([(2, "a")])


@pytest.mark.parametrize(
    ("text", "added", "dropped"),
    [
        ("ADD a decimal(9, 2), [B]]] AS LEN(c), CONSTRAINT c CHECK (c IN (1, c))", ["a", "b]"], []),
        ("ADD /* c, */ \"a\" char(3) DEFAULT ', c' -- , c", ["a"], []),
        ("WITH NOCHECK ADD DEFAULT 0 FOR c", [], []),
        ("DROP a, COLUMN IF EXISTS [b]]], c;", [], ["b]", "c"]),
        ("DROP COLUMN a, CONSTRAINT [b]]], c", [], ["a"]),
    ],
)
def test_a_column_that_ddl_only_mentions_is_neither_added_nor_dropped(text, added, dropped):
    ddl, names = Ddl(b"", f"ALTER TABLE [add] {text}", False), ["a", "b]", "c", "default"]
    assert (list(filter(ddl.adds, names)), list(filter(ddl.drops, names))) == (added, dropped)
