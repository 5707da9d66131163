"""Changes of definition, on a real cluster."""

from collections import Counter
from contextlib import suppress

import pymysql
import pytest

from tailrace.journal import fill
from tailrace.model.changes import as_rows
from tailrace.model.errors import Unavailable
from tailrace.model.spec import Selection
from tailrace.reconcile.repair import repair
from tests.harness import Follower, eventually
from tests.sources.vitess.support import COLUMNS, assert_equal, causes, insert


@pytest.mark.parametrize(
    "change", ["ADD COLUMN n INT AFTER id", "ADD INDEX (v), ALGORITHM=INPLACE", "DROP COLUMN w"]
)
def test_a_change_that_keeps_rows_needs_no_repair_even_when_read_late(stage, t, follow, change):
    stage.create(t, f"{COLUMNS}, w INT")
    with follow() as follower:
        follower.settle()
        insert(stage, t, range(8))
        follower.catch_up()
    stage.run(f"ALTER TABLE {t} {change}")
    insert(stage, t, range(8, 16))
    with follower:
        assert_equal(follower, stage, t)
    assert causes(follower, stage.table(t)) == []


def test_shards_may_disagree_during_a_rollout(cluster, stage, t, follow):
    stage.create(t, f"{COLUMNS}, n INT")
    table = stage.table(t)
    with follow() as follower:
        follower.settle()
        cluster.run("shop:80-", f"ALTER TABLE {t} ADD COLUMN extra INT FIRST")
        insert(stage, t, range(8))
        cluster.run("shop:80-", f"UPDATE {t} SET extra = 5")
        follower.catch_up()
        assert causes(follower, table) == []
        assert {row[0] for row in follower.rows(table)} == {5, None}
        cluster.run("shop:-80", f"ALTER TABLE {t} MODIFY n BIGINT", f"UPDATE {t} SET n = 1 << 40")
        follower.settle()
    with follower:  # a restart in mid-rollout
        cluster.run("shop:80-", f"UPDATE {t} SET n = 7")
        follower.settle()
        assert {(row[0], row[3]) for row in follower.rows(table)} == {(5, 7), (None, 1 << 40)}
        assert follower.verify(table).equal
        cluster.run("shop:-80", f"ALTER TABLE {t} ADD COLUMN extra INT DEFAULT 9 FIRST")
        cluster.run("shop:80-", f"ALTER TABLE {t} MODIFY n BIGINT")
        assert_equal(follower, stage, t)
    assert "unsettled" not in follower.track.state().position


def test_types_that_no_one_column_holds_keep_the_table_held_until_shards_agree(cluster, stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(8), "12")
    table = stage.table(t)
    with follow() as follower:
        follower.settle()
        cluster.run("shop:80-", f"ALTER TABLE {t} MODIFY v INT")
        assert "v is int on shard 80- and varchar(20) elsewhere" in follower.catch_up()[table].cause
        error = repair(follower.cluster, follower.watch, [table])[table]
        assert isinstance(error, Unavailable)
        assert "shards disagree" in str(error)
        cluster.run("shop:-80", f"ALTER TABLE {t} MODIFY v INT")
        assert_equal(follower, stage, t)


# What each leaves of a row with a = 1 and b = 2, in the order of its columns.
ALTERED = {
    "MODIFY a INT AFTER b": {"b": 2, "a": 1},
    "RENAME COLUMN a TO b, RENAME COLUMN b TO a": {"b": 1, "a": 2},
    "DROP COLUMN a; ADD COLUMN a INT": {"b": 2, "a": None},
    "DROP COLUMN b; ADD COLUMN b INT": {"a": 1, "b": None},
    "ADD COLUMN c INT AFTER id": {"c": None, "a": 1, "b": 2},
    "MODIFY a INT UNSIGNED": {"a": 1, "b": 2},
}


@pytest.mark.parametrize("changes", ALTERED)
def test_a_replay_across_an_alter_delivers_no_mislabelled_row(stage, t, follow, changes):
    stage.create(t, "id BIGINT PRIMARY KEY, a INT, b INT")
    with follow() as follower:
        follower.settle()
    stage.run(f"INSERT INTO {t} (id, a, b) VALUES " + ", ".join(f"({i}, 1, 2)" for i in range(8)))
    stage.run(*(f"ALTER TABLE {t} {change}" for change in changes.split("; ")))
    with follower:
        assert_equal(follower, stage, t)
    delivered = {
        tuple(row.items())
        for schema, batch in fill.complete(follower.track, follower.pieces(stage.table(t)), old=True)
        for row in as_rows(batch, schema).drop_columns("id").to_pylist()
    }
    written, altered = (("a", 1), ("b", 2)), tuple(ALTERED[changes].items())
    assert delivered in ({altered}, {written, altered})


def test_rows_between_two_alters_are_withheld_until_their_names_are_proven(stage, t, follow):
    """The FIELD event agrees with the catalog, and both are from after the second ALTER."""
    stage.create(t, "id BIGINT PRIMARY KEY, a INT")
    with follow() as follower:
        follower.settle()
    stage.run(
        f"ALTER TABLE {t} ADD COLUMN b INT",
        f"INSERT INTO {t} (id, a, b) VALUES (1, 1, 2)",
        f"ALTER TABLE {t} MODIFY a INT AFTER b",
    )
    with follower:
        assert_equal(follower, stage, t)
    assert [image[1:] for image in follower.images(stage.table(t))] == [(1, 2, 1)]


@pytest.mark.parametrize("change", ["DROP COLUMN e", "MODIFY e ENUM('a')"])
def test_a_table_that_vitess_cannot_replay_does_not_stop_the_others(stage, t, follow, change):
    stage.create(t, "id BIGINT PRIMARY KEY, e ENUM('a', 'b')")
    stage.create(f"{t}_2", COLUMNS)
    with follow() as follower:
        follower.settle()
    stage.run(f"INSERT INTO {t} (id, e) VALUES (1, 'b')", f"UPDATE {t} SET e = 'a'")
    insert(stage, f"{t}_2", range(8))
    stage.run(f"ALTER TABLE {t} {change}")
    with follower:
        follower.settle()
        stage.run(f"INSERT INTO {t} (id) VALUES (2)")
        assert_equal(follower, stage, t)
    assert any("replay its rows" in cause for cause in causes(follower, stage.table(t)))
    assert Counter(image[0] for image in follower.images(stage.table(f"{t}_2"))) == {"INSERT": 8}
    assert causes(follower, stage.table(f"{t}_2")) == []


def test_a_truncate_on_one_shard_keeps_the_other_shard_s_rows(cluster, stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(20))
    with follow() as follower:
        follower.settle()
        cluster.run("shop:-80", f"TRUNCATE TABLE {t}")
        assert_equal(follower, stage, t)
    assert 0 < follower.rows(stage.table(t)).total() < 20


def test_a_table_dropped_and_made_again_loses_its_old_rows(stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(8))
    with follow() as follower:
        follower.settle()
    stage.run(f"DROP TABLE {t}", f"CREATE TABLE {t} ({COLUMNS})")
    insert(stage, t, [100])
    with follower:
        assert_equal(follower, stage, t)


def test_a_change_that_was_not_logged_is_noticed(cluster, stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(8))
    with follow() as follower:
        follower.settle()
        for tablet in cluster.tablets:
            if tablet.keyspace == "shop":
                tablet.run("SET sql_log_bin = 0", f"ALTER TABLE {t} ADD COLUMN n INT DEFAULT 4")
        insert(stage, t, range(8, 16))
        assert_equal(follower, stage, t)


def test_online_ddl_under_writes(stage, t, follow):
    stage.create(t, COLUMNS)
    insert(stage, t, range(50))
    ids = iter(range(50, 10_000))
    with follow() as follower:
        follower.settle()
        alter = f"ALTER TABLE {t} ADD COLUMN n INT NOT NULL DEFAULT 3 AFTER id"
        ((migration,),) = stage.run("SET @@ddl_strategy = 'vitess'", alter)

        def migrated():
            with suppress(pymysql.MySQLError):  # refused during the cut-over
                insert(stage, t, [next(ids)])
            shards = stage.run(f"SHOW VITESS_MIGRATIONS LIKE '{migration}'")
            assert not any("failed" in shard for shard in shards)
            return all("complete" in shard for shard in shards)

        eventually(migrated)
        insert(stage, t, [next(ids)])
        assert_equal(follower, stage, t)
    assert [column.name for column in follower.schema(stage.table(t)).columns] == ["id", "n", "v"]


@pytest.mark.parametrize("parent_is_captured", [True, False])
def test_a_cascade_marks_the_child_stale(cluster, t, tmp_path, parent_is_captured):
    stage, parent = cluster.stage("plain"), f"{t}_parent" if parent_is_captured else f"parent_{t}"
    stage.create(parent, "id BIGINT PRIMARY KEY")
    with Follower(tmp_path, stage.url, tables=Selection((f"{t}*",))) as follower:
        stage.create(
            t, f"id BIGINT PRIMARY KEY, p BIGINT, FOREIGN KEY (p) REFERENCES {parent} (id) ON DELETE CASCADE"
        )
        stage.run(
            f"INSERT INTO {parent} (id) VALUES (1), (2)", f"INSERT INTO {t} (id, p) VALUES (1, 1), (2, 2)"
        )
        follower.settle()
        assert bool(follower.state(stage.table(t)).stale) != parent_is_captured
        stage.run(f"DELETE FROM {parent} WHERE id = 1")
        assert follower.mend_stale() == [stage.table(t)]
    stage.run(f"DROP TABLE {t}")
    assert list(follower.rows(stage.table(t))) == [(2, 2)]
