"""What keeps the work from growing with the number of tables. Its thresholds are lowered to suit a few."""

from collections import Counter

import pytest

from tailrace.capture.feed import Feed
from tailrace.model.errors import Unavailable
from tailrace.model.spec import Selection, SourceSpec
from tailrace.reconcile.repair import repair
from tailrace.sources.mysql import MySqlSource, audit, catalog, check, tracker
from tailrace.sources.mysql.session import Session
from tests.harness import eventually
from tests.sources.mysql.conftest import stage_on
from tests.sources.mysql.tap import lines, rows_of, values

T = "id INT PRIMARY KEY, a INT, b INT"
CHILD = "id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES {} (id) ON DELETE CASCADE"
mysql_only = pytest.mark.parametrize("either", ["mysql"], indirect=True)


@pytest.fixture
def stage(either, monkeypatch):
    monkeypatch.setattr(audit, "FROM_TABLES", 2)
    monkeypatch.setattr(catalog, "_BATCH", 2)
    made = stage_on(either)
    for name in "tuv":
        made.create(name, T)
    return made


@pytest.fixture
def queries(monkeypatch):
    sent, query = [], Session.query

    def noted(session, sql, *values):
        sent.append((sql, values))
        return query(session, sql, *values)

    monkeypatch.setattr(Session, "query", noted)
    return sent


def audited(source):
    """The story up to the end of the audit."""
    story = source.story()

    def over():
        story.extend(source.story())
        return not source.log._tracker._audit._batches

    eventually(over)
    return story + source.story()


def test_a_restart_reads_only_new_definitions_and_audits_the_rest(stage, tap, queries):
    source = tap(stage.url)
    assert source.table("t")[1] is source.table("v")[1]
    source.stop()
    unlogged = ("ALTER TABLE t MODIFY a INT AFTER b", "DROP TABLE u", f"CREATE TABLE w ({T})")
    stage.run("SET sql_log_bin = 0", *unlogged)
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(audit.Audit, "next", lambda self: {})
        queries.clear()
        assert sorted(source.story()) == [("Found", "w"), ("Gone", "u")]
        assert [asked[1] for sql, asked in queries if "information_schema.COLUMNS" in sql] == ["w"]
    assert audited(source) == [("Unreadable", "t")]
    assert [column.name for column in source.table("t")[1].columns] == ["id", "b", "a"]


@mysql_only
def test_the_audit_leaves_logged_ddl_to_the_log(stage, tap):
    source = tap(stage.url)
    source.stop()
    stage.run(
        "INSERT INTO t VALUES (1, 2, 3)", "ALTER TABLE t ADD c INT", "INSERT INTO t VALUES (4, 5, 6, 7)"
    )
    assert audited(source) == [
        ("INSERT", "t", 1, 2, 3),
        *[("Doubted", "t"), ("Altered", "t")],
        ("INSERT", "t", 4, 5, 6, 7),
        ("Confirmed", "t"),
    ]


@mysql_only
def test_a_doubt_is_ended_without_the_audit(stage, tap, monkeypatch):
    monkeypatch.setattr(audit.Audit, "next", lambda self: {})
    source = tap(stage.url)
    source.stop()
    source.doubted.add(source.table("t")[0])
    assert source.story() == [("Confirmed", "t")]


@mysql_only
def test_a_gap_reads_every_definition(stage, tap, monkeypatch):
    monkeypatch.setattr(audit.Audit, "next", lambda self: {})
    source = tap(stage.url)
    source.stop()
    source.position["offset"] += 1 << 30
    stage.run("ALTER TABLE t ADD c INT")
    assert Counter(line[0] for line in source.story()) == {"Notice": 1, "Unreadable": 3}
    assert len(source.table("t")[1].columns) == 4


def test_a_tenant_comes_and_goes_without_a_query_about_all_tables(either, stage, tap, queries):
    name = f"{stage.database}_new"
    source = tap(either.url(), tables=Selection((f"{stage.database}*.*",)))
    queries.clear()
    either.run(
        f"CREATE DATABASE {name}", f"USE {name}", f"CREATE TABLE t ({T})", "INSERT INTO t (id) VALUES (1)"
    )
    source.drain()  # so that it is known as a table with no children
    either.run(f"USE {name}", f"CREATE TABLE child ({CHILD.format('t')})", "DELETE FROM t")
    assert ("Stale", "child") in source.story()
    either.run(f"DROP DATABASE {name}")
    assert sorted(source.story()) == [("Gone", "child"), ("Gone", "t")]
    assert not any(parent.database == name for parent in source.log._tracker._cascades.parents)
    assert all(len(asked) == 2 for sql, asked in queries if "information_schema" in sql)


@pytest.mark.parametrize("most", [0, 500])
def test_foreign_keys_follow_ddl_into_other_databases(either, stage, tap, monkeypatch, most):
    monkeypatch.setattr(tracker, "_MOST_RELINKED", most)
    other = stage_on(either)
    other.create("top", T)
    other.create("middle", CHILD.format("top"))
    other.run("INSERT INTO top (id) VALUES (1), (2), (3), (4)", "UPDATE top SET a = 1")
    source = tap(stage.url)

    def cascades(*statements):
        other.run(*statements)
        return ("Stale", "child") in source.story()

    assert not cascades("DELETE FROM top WHERE id = 1")
    stage.create("child", CHILD.format(f"{other.database}.middle"))
    assert cascades("DELETE FROM top WHERE id = 2")
    cascades("RENAME TABLE top TO peak")
    assert cascades("DELETE FROM peak WHERE id = 3")
    assert cascades("DELETE FROM peak WHERE id = 4", "SET foreign_key_checks = 0", "DROP TABLE middle")
    assert not cascades("INSERT INTO peak (id) VALUES (5)", "DELETE FROM peak")


@mysql_only
def test_builders_are_let_go_but_a_transaction_keeps_its_own(stage, tap, monkeypatch):
    monkeypatch.setattr(tracker, "_MOST_BUILDERS", 1)
    source = tap(stage.url)
    written = [(name, key) for key in range(3) for name in "tuv"]
    stage.run("BEGIN", *(f"INSERT INTO {name} (id) VALUES ({key})" for name, key in written), "COMMIT")
    decoder = source.log._decoder

    def by_one_image(deadline):
        size = decoder.out.gatherer.mark()
        limit = 1
        while decoder.run(limit) and decoder.out.gatherer.mark() == size:
            limit += 1
        source.log._stream.receive(decoder.window, 0.005)
        return True

    monkeypatch.setattr(source.log, "_follow", by_one_image)
    found = source.drain()
    assert [line[1:3] for event in found for line in lines(event)] == written
    assert len(rows_of(found)) == 3
    source.drain()
    assert not source.log._tracker._retired
    assert len(source.log._tracker._builders) <= 1


def test_alike_tables_are_read_with_one_look_at_the_catalog(either, stage, tap, queries):
    names = [f"{stage.database}_{number}" for number in range(3)]
    for rows, name in enumerate(names, 1):
        either.run(f"CREATE DATABASE {name}", f"CREATE TABLE {name}.t (id SERIAL, a INT, b INT)")
        either.run(*[f"INSERT INTO {name}.t (a) VALUES (7)"] * rows)
    source = tap(either.url(), tables=Selection((f"{stage.database}_*.t",)))
    first, second, third = sorted(source.schemas.items())
    either.run(f"ALTER TABLE {names[2]}.t MODIFY a INT AFTER b")
    queries.clear()
    assert values(source.partition.read(*first, [None, None])) == [(1, 7, None)]
    assert len(values(source.partition.read(*second, [None, None]))) == 2
    assert sum("information_schema.COLUMNS" in sql for sql, _ in queries) == 1
    with pytest.raises(Unavailable, match="was altered"):
        list(source.partition.read(*third, [None, None]))


@mysql_only
def test_small_tables_share_a_connection(stage, follow, monkeypatch):
    stage.run("INSERT INTO t VALUES (1, 2, 3)")
    with follow(stage.url) as follower:
        made, connect = [], Feed.connect
        monkeypatch.setattr(Feed, "connect", lambda feed: made.append(1) or connect(feed))
        assert repair(follower.cluster, follower.watch, list(follower.watch.state().tables)) == {}
        assert len(made) == 2, "one to split them, and one to read them"
        assert [follower.rows(stage.table(name)) for name in "tu"] == [{(1, 2, 3): 1}, {}]
    assert len(follower.journal.store.names(follower.track.path("files"))) == 1


@mysql_only
def test_check_counts_the_children_that_it_does_not_name(stage, monkeypatch):
    monkeypatch.setattr(check, "_NAMED", 1)
    for name in "abc":
        stage.create(name, CHILD.format("t"))
    (finding,) = MySqlSource(SourceSpec("main", stage.url)).check()
    assert finding.problem.endswith(f"{stage.database}.a and 2 more")
