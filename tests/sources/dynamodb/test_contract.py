"""The suites that every source passes, on moto."""

import random
import time
from collections import Counter

import pytest

from tailrace.capture.watch import Watch
from tailrace.model.changes import as_rows
from tailrace.model.spec import Selection
from tailrace.sandbox.bank import Bank
from tests.command import Instance
from tests.harness import Follower, eventually, tuples
from tests.pipeline.crash import KILLS, SEED, DeltaLake, crash_test
from tests.sources.contract import COLUMNS, SourceContract, assert_adds_up
from tests.sources.dynamodb.mirror import as_sql, mirrored

BANK = "id:int64,accounts/owner:string,accounts/balance:decimal(14,2)"
BANK += ",transfers/payer:int64,transfers/payee:int64,transfers/amount:decimal(14,2)"


class SqlFollower(Follower):
    def __init__(self, stage, *arguments, **settings):
        super().__init__(*arguments, **settings)
        self._stage = stage

    def rows(self, table):
        return as_sql(self._stage, table.name, self.content(table))

    def images(self, table):
        return [image[:3] for image in super().images(table)]


class TestMoto(SourceContract):
    test_protected_columns_reach_no_file = None  # `item` needs a rule too: see test_columns.py
    # These three do not apply.
    test_only_committed_changes_arrive_and_together = None  # a stream has no transaction boundaries
    test_a_table_without_a_key_keeps_its_duplicates = None  # every table has a key
    test_truncate_leaves_only_later_rows = None  # there is no TRUNCATE

    @pytest.fixture
    def stage(self, moto, t, tmp_path):
        return mirrored(moto, tmp_path, moto.url(t, "id:int64,v:string,n:int64"))

    @pytest.fixture
    def follower(self, stage, tmp_path):
        return SqlFollower(stage, tmp_path / "journal", stage.url)

    @pytest.mark.parametrize(("change", "late"), [("ADD COLUMN n INT DEFAULT 3", 1), ("DROP COLUMN v", 0)])
    def test_a_schema_change_ends_equal(self, stage, t, follower, change, late):
        """Two of the six will do: here they only add an attribute to the items, or remove one."""
        super().test_a_schema_change_ends_equal(stage, t, follower, change, late)

    def test_ranges_hold_each_row_once(self, stage, t, follower):
        """As in the contract, but a row has further columns, and there are three segments."""
        stage.create(t, "id BIGINT, k VARCHAR(9), PRIMARY KEY (id, k)")
        rows = [(i * i * (-1) ** i, k) for i in range(100) for k in ("a", "B")]
        stage.run(f"INSERT INTO {t} (id, k) VALUES " + ", ".join(map(str, rows)))
        table = stage.table(t)
        with follower, follower.feed.connect() as partition:
            schema = follower.schema(table)
            batches = [b for segment in range(3) for b in partition.read(table, schema, [segment, 3])]
        assert len(batches) == 3
        assert sorted(row[:2] for b in batches for row in tuples(as_rows(b.batch, schema))) == sorted(rows)

    def test_tables_come_and_go_by_the_selection(self, moto, stage, t, tmp_path, monkeypatch):
        """As in the contract, but each table is a partition."""
        monkeypatch.setattr("tailrace.capture.discovery.DISCOVERY_SECONDS", 0.1)
        stage.create(t, COLUMNS)
        url, selection = stage.url.replace(t, f"{t}*"), Selection(exclude=(f"{t}_not",))
        with SqlFollower(stage, tmp_path / "journal", url, tables=selection) as follower:
            for name in (f"{t}_not", f"{t}_new"):
                stage.create(name, COLUMNS)
                stage.run(f"INSERT INTO {name} (id, v) VALUES (1, 'a')")
            old, new = follower.fleet.discover(follower.spec)
            moto.client.delete_table(TableName=t)
            eventually(lambda: old.track.state().tables[stage.table(t)].status == "gone")
            turn_to(follower, new)
            self.assert_equal(follower, stage, f"{t}_new")


def turn_to(follower, feed):
    follower.feed, follower.track = feed, feed.track
    follower.watch = Watch(feed, follower.watch.stopped)


@pytest.fixture
def bank_stage(moto, tmp_path):
    yield mirrored(moto, tmp_path, moto.url("accounts,transfers", BANK))
    for name in ("accounts", "transfers"):
        moto.client.delete_table(TableName=name)


def test_capture_is_killed_at_random_under_load(bank_stage, tmp_path):
    stage, chance = bank_stage, random.Random(SEED)
    bank = Bank(stage, 100, seed=SEED, rest=0.02)
    follower = SqlFollower(stage, tmp_path / ".tailrace", stage.url)
    feeds = follower.fleet.discover(follower.spec)
    (tmp_path / "tailrace.yaml").write_text(f"sources: {{main: {{url: '{stage.url}'}}}}")
    with bank:
        with follower:
            for feed in feeds:
                turn_to(follower, feed)
                follower.settle()
                assert follower.verify(stage.table(feed.partition.partition(".")[2])).equal
        for _ in range(KILLS):
            head = follower.track.head()
            with Instance(tmp_path, "capture") as instance:
                eventually(
                    lambda i=instance, head=head: i.check_running() or follower.track.head() > head + 3
                )
                time.sleep(chance.random() / 2)
    with follower:
        for feed, name in zip(feeds, ("accounts", "transfers"), strict=True):
            turn_to(follower, feed)
            follower.catch_up()
            assert follower.rows(stage.table(name)) == Counter(stage.run(f"SELECT * FROM {name}"))
            assert_adds_up(Follower.images(follower, stage.table(name)))


@pytest.mark.campaign
def test_crashes(bank_stage, tmp_path):
    class Lake(DeltaLake):
        def rows(self, table):
            return as_sql(bank_stage, table.name, self._read(table, None))

    crash_test(bank_stage, tmp_path, {"lake": Lake(tmp_path / "lake")})
