"""Reshards and failovers under writes, each in a cluster of its own."""

import json
import time
from collections import Counter

import pytest

from tailrace.model.errors import Unavailable
from tailrace.reconcile.repair import repair
from tailrace.sandbox.bank import Bank
from tailrace.sandbox.vitess import VitessCluster
from tests.columns import notices
from tests.harness import Follower, eventually
from tests.servers import need
from tests.sources.contract import assert_adds_up
from tests.sources.vitess.support import assert_equal, causes

TABLES = ("accounts", "transfers")
HALVES = ["-80", "80-"]


def flowing(bank):
    before = bank.committed
    eventually(lambda: bank.committed > before + 30)


def assert_exactly_once(follower, stage):
    """Equal to the source with no repair, and each change applies to the rows that came before it."""
    for name in TABLES:
        assert_equal(follower, stage, name)
        assert causes(follower, stage.table(name)) == []
        assert_adds_up(follower.images(stage.table(name)))


@pytest.mark.parametrize(
    ("old", "new"),
    [(["-"], HALVES), pytest.param(HALVES, ["-"], marks=pytest.mark.campaign)],
    ids=["split", "merge"],
)
def test_a_reshard_loses_and_repeats_nothing(tmp_path, old, new):
    with need(lambda: VitessCluster({"bank": old})) as cluster:
        stage = cluster.stage("bank")
        bank, accounts = Bank(stage, 500, rest=0.02), stage.table("accounts")
        live, late, too_late, reading = (Follower(tmp_path / n, stage.url) for n in ("a", "b", "c", "d"))
        cluster.add_shards("bank", new)
        for follower in (late, too_late):
            with follower:
                follower.settle()
        with live, live.feed.connect() as partition, reading:
            live.settle()
            with bank:
                flowing(bank)
                mark, before = partition.end(), live.track.state().position
                workflows = []
                reading.cluster.between = lambda _: (
                    workflows or workflows.append(cluster.reshard("bank", old, new))
                )
                spanning = repair(reading.cluster, reading.watch, [accounts])[accounts]
                flowing(bank)
            assert_exactly_once(live, stage)
            after = live.track.state().position
            assert sorted(after["shards"]) == new
            assert partition.reached(after, mark)
            assert not partition.reached(before, partition.end())
            assert isinstance(spanning, Unavailable)
            assert_exactly_once(reading, stage)
        assert notices(live) == [f"Keyspace bank was resharded from {', '.join(old)} to {', '.join(new)}"]

        with late:  # reads the old shards to their end
            assert_exactly_once(late, stage)

        cluster.control("Reshard", f"--workflow={workflows[0]}", "--target-keyspace=bank", "complete")
        with too_late:
            for name in TABLES:
                assert_equal(too_late, stage, name)
        assert "deleted after a reshard" in notices(too_late)[0]


@pytest.mark.campaign
def test_a_reversed_reshard_and_a_chosen_shard_are_followed(tmp_path):
    with need(lambda: VitessCluster({"bank": HALVES})) as cluster:
        stage = cluster.stage("bank")
        bank = Bank(stage, 500, rest=0.02)
        cluster.add_shards("bank", ["-40", "40-80"])
        with (
            Follower(tmp_path / "a", stage.url) as whole,
            Follower(tmp_path / "b", stage.url + "?shards=-80") as half,
        ):
            whole.settle()
            half.settle()
            with bank:
                workflow = cluster.reshard("bank", ["-80"], ["-40", "40-80"])
                flowing(bank)
                half.catch_up()
                assert sorted(half.track.state().position["shards"]) == ["-40", "40-80"]
                cluster.control(
                    "Reshard", f"--workflow={workflow}", "--target-keyspace=bank", "reversetraffic"
                )
                cluster.await_serving("bank", HALVES)
                flowing(bank)
            assert_exactly_once(whole, stage)
            half.settle()
        assert half.rows(stage.table("accounts")) == Counter(
            cluster.run("bank:-80", "SELECT * FROM accounts")
        )


@pytest.mark.campaign
def test_failovers_lose_and_repeat_nothing(tmp_path):
    with need(lambda: VitessCluster({"bank": HALVES})) as cluster:
        stage = cluster.stage("bank")
        first = next(tablet for tablet in cluster.tablets if tablet.shard == "-80")
        second = cluster.add_tablet("bank", "-80")
        cluster.await_serving("bank", ["-80"], "replica")
        bank = Bank(stage, 500, rest=0.02)
        with Follower(tmp_path, stage.url) as follower:
            follower.settle()
            with bank:
                flowing(bank)
                cluster.promote(second)
                flowing(bank)
            assert_exactly_once(follower, stage)

            with bank:
                flowing(bank)
                cluster.remove_tablet(second)
                cluster.control("EmergencyReparentShard", "bank/-80", "--wait-replicas-timeout=5s")
                cluster.await_serving("bank", HALVES)
                flowing(bank)
            # Replication is asynchronous here, so the crash may have lost captured transactions.
            for name in TABLES:
                assert_equal(follower, stage, name)
        assert json.loads(cluster.control("GetTablet", first.alias))["type"] in (1, "PRIMARY")


@pytest.mark.campaign
def test_transactions_lost_in_a_failover_are_taken_back(tmp_path):
    with need(lambda: VitessCluster({"bank": ["-"]})) as cluster:
        stage, (primary,) = cluster.stage("bank"), cluster.tablets
        replica = cluster.add_tablet("bank", "-")
        cluster.await_serving("bank", ["-"], "replica")
        Bank(stage, 50)
        eventually(
            lambda: replica.mysql.run("SELECT @@gtid_executed") == primary.run("SELECT @@gtid_executed")
        )
        with Follower(tmp_path, stage.url) as follower:
            follower.settle()
            replica.mysql.run("STOP REPLICA IO_THREAD", "CHANGE REPLICATION SOURCE TO SOURCE_PORT = 1")
            stage.run("DELETE FROM accounts WHERE id < 10")
            follower.catch_up()
            cluster.remove_tablet(primary)
            cluster.control("EmergencyReparentShard", "bank/-", "--wait-replicas-timeout=5s")
            cluster.await_serving("bank", ["-"])
            eventually(lambda: notices(follower), 200)
            assert_equal(follower, stage, "accounts")
        assert follower.rows(stage.table("accounts")).total() == 50
        assert "lost transactions" in notices(follower)[0]


@pytest.mark.campaign
def test_a_replica_is_read_only_once_it_has_caught_up(tmp_path):
    with need(lambda: VitessCluster({"bank": ["-"]})) as cluster:
        stage = cluster.stage("bank")
        replica = cluster.add_tablet("bank", "-")
        cluster.await_serving("bank", ["-"], "replica")
        bank, accounts = Bank(stage, 500, rest=0.02), stage.table("accounts")
        with Follower(tmp_path, stage.url + "?tablet_type=replica&cells=zone1") as follower:
            with bank:
                follower.settle()
                flowing(bank)
            assert_exactly_once(follower, stage)
            assert replica.mysql.run(
                "SELECT 1 FROM information_schema.processlist WHERE command LIKE 'Binlog Dump%'"
            )

            replica.mysql.run(
                "STOP REPLICA", "CHANGE REPLICATION SOURCE TO SOURCE_DELAY = 3", "START REPLICA"
            )
            time.sleep(0.5)
            stage.run("DELETE FROM accounts")
            with follower.feed.connect() as partition:
                schema = follower.schema(accounts)
                (everything,) = partition.split(accounts, schema)
                assert replica.run("SELECT COUNT(*) FROM accounts") == [(500,)]
                assert list(partition.read(accounts, schema, everything.bounds)) == []
