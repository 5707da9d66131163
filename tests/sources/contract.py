"""What every source must do. Subclass `SourceContract` with a `stage` fixture.

Tests may share a database: each makes tables with names of its own, and selects only those.
"""

import time
import uuid
from collections import Counter
from contextlib import closing

import pytest

from tailrace.journal.readings import readings
from tailrace.model.changes import as_rows
from tailrace.model.errors import ConfigError
from tailrace.model.spec import Selection, SourceSpec
from tailrace.observe.headroom import Gauge, headroom_of
from tailrace.plugins import open_source
from tests.columns import digest, holders, protecting
from tests.harness import Follower, tuples

COLUMNS = "id BIGINT PRIMARY KEY, v VARCHAR(20)"


def assert_adds_up(images):
    """Each applies to the rows that came before it, which a lost or repeated change would break."""
    ledger = Counter()
    for op, *row in images:
        ledger[tuple(row)] += -1 if op in ("BEFORE", "DELETE") else 1
        assert ledger[tuple(row)] in (0, 1), (op, *row)


class SourceContract:
    @pytest.fixture
    def t(self):
        return f"t{uuid.uuid4().hex[:10]}"

    @pytest.fixture
    def follower(self, stage, t, tmp_path):
        follower = Follower(tmp_path / "journal", stage.url, tables=Selection((f"{t}*",), (f"{t}_not",)))
        yield follower
        open_source(follower.spec).drop(follower.feed.partition)

    def assert_equal(self, follower, stage, t):
        follower.settle()
        assert follower.rows(stage.table(t)) == Counter(stage.run(f"SELECT * FROM {t}"))

    def test_a_snapshot_is_followed_by_each_change(self, stage, t, follower):
        stage.create(t, COLUMNS)
        stage.run(f"INSERT INTO {t} (id, v) VALUES (1, 'a')")
        with follower:
            follower.settle()
            stage.run(f"UPDATE {t} SET v = NULL WHERE id = 1", f"DELETE FROM {t} WHERE id = 1")
            stage.run(f"INSERT INTO {t} (id, v) VALUES (1, 'é')")
            follower.catch_up()
        assert follower.images(stage.table(t)) == [
            ("READ", 1, "a"),
            ("BEFORE", 1, "a"),
            ("AFTER", 1, None),
            ("DELETE", 1, None),
            ("INSERT", 1, "é"),
        ]

    def test_a_log_that_is_read_has_headroom(self, stage, t, follower):
        stage.create(t, COLUMNS)
        with follower:
            follower.catch_up()
            Gauge(follower.fleet, pytest.fail).round(lambda: False)
        room = headroom_of(readings(follower.journal.store)[follower.track.name], time.time())
        assert room.rule and not room.warning and (room.seconds is None or room.seconds > 3600)

    def test_a_restart_neither_loses_nor_repeats(self, stage, t, follower):
        stage.create(t, COLUMNS)
        with follower:
            follower.settle()
        for number in range(3):
            stage.run(f"INSERT INTO {t} (id, v) VALUES ({2 * number}, 'down')")
            with follower:
                stage.run(f"INSERT INTO {t} (id, v) VALUES ({2 * number + 1}, 'up')")
                follower.catch_up()
        assert sorted(image[:2] for image in follower.images(stage.table(t))) == [
            ("INSERT", i) for i in range(6)
        ]

    def test_only_committed_changes_arrive_and_together(self, stage, t, follower):
        for name in (t, f"{t}_2"):
            stage.create(name, COLUMNS)
        with follower, closing(stage.connect()) as connection:
            follower.settle()
            stage.run("BEGIN", f"INSERT INTO {t} (id, v) VALUES (1, 'undone')", "ROLLBACK")
            cursor = connection.cursor()
            cursor.execute("BEGIN")
            cursor.execute(f"INSERT INTO {t} (id, v) VALUES (2, 'a')")
            follower.catch_up()
            assert follower.images(stage.table(t)) == []
            cursor.execute(f"INSERT INTO {t}_2 (id, v) VALUES (2, 'b')")
            cursor.execute("COMMIT")
            follower.catch_up()
        footers = follower.track.footers(0, follower.track.head())
        (group,) = [
            group for footer in footers for group in footer.groups if any(p.rows for p in group.pieces)
        ]
        order = {p.table.name: follower.track.images(p)["order"][0].as_py() for p in group.pieces}
        assert order[t] < order[f"{t}_2"]
        transaction = follower.track.transactions(group.transactions).to_pylist()[0]
        assert transaction["id"]
        assert transaction["commit_time"].year >= 2025

    def test_writes_during_a_snapshot_are_in_it_exactly_once(self, stage, t, follower):
        stage.create(t, COLUMNS)
        stage.run(f"INSERT INTO {t} (id, v) VALUES " + ", ".join(f"({i}, 'old')" for i in range(200)))
        numbers = iter(range(100))

        def write(_):
            n = next(numbers)
            stage.run(
                f"UPDATE {t} SET v = 'new' WHERE id = {n}",
                f"DELETE FROM {t} WHERE id = {100 + n}",
                f"INSERT INTO {t} (id, v) VALUES ({1000 + n}, 'new')",
            )

        follower.cluster.between = write
        with follower:
            self.assert_equal(follower, stage, t)
        assert_adds_up(follower.images(stage.table(t)))

    def test_ranges_hold_each_row_once(self, stage, t, follower):
        stage.create(t, "id BIGINT, k VARCHAR(9), PRIMARY KEY (id, k)")
        rows = [(i * i * (-1) ** i, k) for i in range(300) for k in ("a", "B")]
        stage.run(f"INSERT INTO {t} (id, k) VALUES " + ", ".join(map(str, rows)))
        table = stage.table(t)
        with follower, follower.feed.connect() as partition:
            schema = follower.schema(table)
            batches = [
                b for r in partition.split(table, schema) for b in partition.read(table, schema, r.bounds)
            ]
        assert sorted(row for b in batches for row in tuples(as_rows(b.batch, schema))) == sorted(rows)

    def test_a_table_without_a_key_keeps_its_duplicates(self, stage, t, follower):
        self.create_keyless(stage, t)
        stage.run(f"INSERT INTO {t} (id, v) VALUES (1, 'x'), (1, 'x'), (2, NULL), (2, NULL)")
        follower.cluster.between = lambda _: stage.run(f"INSERT INTO {t} (id, v) VALUES (1, 'x')")
        with follower:
            self.assert_equal(follower, stage, t)
            stage.run(f"DELETE FROM {t} WHERE id = 2", f"UPDATE {t} SET v = 'y' WHERE id = 1")
            self.assert_equal(follower, stage, t)

    def create_keyless(self, stage, t):
        stage.create(t, "id BIGINT, v VARCHAR(20)")

    def test_truncate_leaves_only_later_rows(self, stage, t, follower):
        stage.create(t, COLUMNS)
        with follower:
            follower.settle()
            insert = f"INSERT INTO {t} (id, v) VALUES"
            stage.run(f"{insert} (1, 'a')", f"TRUNCATE TABLE {t}", f"{insert} (2, 'b')")
            follower.settle()
        assert follower.rows(stage.table(t)) == Counter([(2, "b")])

    @pytest.mark.parametrize(
        "change", ["ADD COLUMN n INT", "ADD COLUMN n INT NOT NULL DEFAULT 3", "DROP COLUMN v"]
    )
    @pytest.mark.parametrize("late", [False, True], ids=["live", "read late"])
    def test_a_schema_change_ends_equal(self, stage, t, follower, change, late):
        stage.create(t, COLUMNS)
        insert = f"INSERT INTO {t} (id) VALUES"
        statements = (f"{insert} (1)", f"ALTER TABLE {t} {change}", f"{insert} (2)")
        with follower:
            follower.settle()
            if not late:
                stage.run(*statements)
                follower.settle()
        if late:
            stage.run(*statements)
        with follower:
            self.assert_equal(follower, stage, t)

    def test_tables_come_and_go_by_the_selection(self, stage, t, follower):
        stage.create(t, COLUMNS)
        with follower:
            follower.settle()
            for name in (f"{t}_new", f"{t}_not"):
                stage.create(name, COLUMNS)
                stage.run(f"INSERT INTO {name} (id, v) VALUES (1, 'a')")
            self.assert_equal(follower, stage, f"{t}_new")
            stage.run(f"DROP TABLE {t}")
            states = follower.catch_up()
        assert {table.name: state.status for table, state in states.items()} == {
            t: "gone",
            f"{t}_new": "live",
        }

    def test_a_repair_of_a_sound_table_emits_nothing(self, stage, t, follower):
        stage.create(t, COLUMNS)
        stage.run(f"INSERT INTO {t} (id, v) VALUES (1, 'a'), (2, 'b')")
        table = stage.table(t)
        with follower:
            follower.settle()
            follower.repair(table)
            verdict = follower.verify(table)
        assert len(follower.images(table)) == 2
        assert (verdict.equal, verdict.rows) == (True, 2)

    def test_a_ready_server_has_no_fatal_finding(self, stage, t, follower):
        stage.create(t, COLUMNS)
        source = open_source(follower.spec)
        assert [finding for finding in source.check() if finding.fatal] == []
        assert stage.table(t) in source.tables()
        assert [c.name for c in source.schemas([stage.table(t)])[stage.table(t)].columns][:2] == ["id", "v"]

    def test_protected_columns_reach_no_file(self, stage, t, follower, monkeypatch):
        stage.create(t, "id BIGINT, k VARCHAR(20), gone VARCHAR(20), v VARCHAR(20), PRIMARY KEY (id, k)")
        stage.run(f"INSERT INTO {t} (id, k, gone, v) VALUES (1, 'private-1', 'private-2', 'private-3')")
        table = stage.table(t)
        with protecting(follower, {"*.k": "hash", "*.gone": "drop", "*.v": "mask"}, monkeypatch):
            follower.settle()
            stage.run(f"INSERT INTO {t} (id, k, gone, v) VALUES (2, 'private-4', 'private-5', NULL)")
        stage.run(f"UPDATE {t} SET gone = 'private-6' WHERE id = 1")
        with follower:
            assert follower.catch_up()[table].status == "live"
            assert follower.verify(table).equal
        assert set(follower.rows(table)) == {(1, digest("private-1"), "****"), (2, digest("private-4"), None)}
        assert holders(follower, "private-") == []

    def test_an_unknown_parameter_is_refused(self, stage):
        url = f"{stage.url}{'&' if '?' in stage.url else '?'}no-such-thing=1"
        with pytest.raises(ConfigError, match="no-such-thing"):
            open_source(SourceSpec("main", url))
