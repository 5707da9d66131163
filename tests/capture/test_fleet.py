"""Many partitions on several tasks."""

import time
from dataclasses import replace
from unittest.mock import patch

import pytest

from tailrace.capture.catching import Catching, caught_up
from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.fleet import Fleet
from tailrace.journal.board import Heads
from tailrace.journal.idle import sweep_notes
from tailrace.journal.lease import Lease
from tailrace.journal.plans import Plans
from tailrace.journal.requests import Request, inbox
from tailrace.journal.setbacks import setbacks
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.observe.news import News
from tailrace.observe.status import status
from tests.tenants import Database, Server


def test_databases_and_tasks_come_and_go_while_the_others_stay_connected(tenants):
    with tenants(6) as fleet:
        fleet.await_all()
        first = dict(fleet.databases)
        new = fleet.databases["t_new"] = Database("t_new")
        new.insert(1)
        fleet.databases["other"] = Database("other")
        fleet.await_all("t_new")
        assert fleet.delivered("t_new") == [("READ", 1)]
        del fleet.databases["t_new"]
        fleet.until(lambda: fleet.slots().keys() == first.keys())
        assert fleet.track("t_new").state().tables[new.table].status == "gone"
        assert [database.connections for database in first.values()] == [1] * 6

        before = fleet.slots()
        fleet.fleet.orders = replace(fleet.orders, tasks=3)
        for key in range(4):
            for database in first.values():
                database.insert(key)
            time.sleep(0.1)
        fleet.until(lambda: set(fleet.slots().values()) == {0, 1, 2})
        moved = {name for name, slot in fleet.slots().items() if slot != before[name]}
        fleet.until(lambda: all(first[name].connections > 1 for name in moved))
        fleet.await_all(*first)
        assert len(moved) == 2
        assert {name: d.connections for name, d in first.items()} == {n: 1 + (n in moved) for n in first}


@pytest.mark.parametrize("failure", [Unavailable("it is down"), TailraceError("no grant"), KeyError("a bug")])
def test_a_failing_partition_backs_off_alone(tenants, failure):
    with tenants(2, tasks=1) as fleet:
        fleet.await_all()
        news = News(fleet.fleet)
        fleet.databases["t0"].failure = failure
        assert failure.args[0] in fleet.until(lambda: fleet.reports()["main/t0"].error)
        for database in fleet.databases.values():
            database.insert(1)
        fleet.await_all("t1")
        now = status(fleet.fleet, [])
        assert (now.healthy, [bool(partition.error) for partition in now.partitions]) == (
            False,
            [True, False],
        )
        assert "Capture of main/t0 failed" in " ".join(news.lines())
        fleet.databases["t0"].failure = None
        fleet.await_all("t0")
        fleet.until(lambda: "Capture of main/t0 has recovered." in list(news.lines()))
    assert fleet.databases["t1"].connections == 1


def test_an_idle_log_is_acknowledged_without_a_segment_and_leaves_no_gap(tenants):
    fleet = tenants(3, tasks=1)
    store = fleet.journal.store
    with fleet:
        fleet.await_all()
        heads = Heads(fleet.journal).look()
        for database in fleet.databases.values():
            database.log += [None] * 5  # another database's traffic
        fleet.until(lambda: all(database.acknowledged == 5 for database in fleet.databases.values()))
        assert Heads(fleet.journal).look() == heads
    sweep_notes(store, (), heads)
    assert len(store.names("idle")) == 1
    fleet.mends, fleet.orders = False, replace(fleet.orders, tasks=3)
    with fleet:
        for database in fleet.databases.values():
            database.insert(1)
        fleet.await_all()
    sweep_notes(store, (), Heads(fleet.journal).look())
    assert store.names("idle") == []


def test_a_second_instance_leaves_the_first_alone_and_then_takes_over(tenants):
    fleet = tenants(3)
    with Crew() as standby:
        with fleet:
            fleet.await_all()
            standby.start(lambda: capture(Fleet(fleet.journal, fleet.orders), standby.stopped))
            time.sleep(0.6)
            assert [database.connections for database in fleet.databases.values()] == [1] * 3
        fleet.crew = standby
        for database in fleet.databases.values():
            database.insert(1)
        fleet.await_all()


def test_requests_to_an_object_store_do_not_grow_with_idle_partitions(tenants, gs, gcs, monkeypatch):
    monkeypatch.setattr("tailrace.capture.task.IDLE_SECONDS", 1.0)

    def idle_requests(count):
        fleet = tenants(count, tasks=1, place=f"{gs}/{count}")
        fleet.mends = False
        plans, news = Plans(fleet.journal, "sink"), News(Fleet(fleet.journal, fleet.orders))
        with fleet:
            fleet.until(lambda: sum(bool(report.version) for report in fleet.reports().values()) == count)
            counts = []
            for _ in range(4):
                counts.append(len(gcs.requests))
                for database in fleet.databases.values():
                    database.log.append(None)
                plans.due()
                list(news.lines())
                time.sleep(1)
            return len(gcs.requests) - counts[1]  # in the first second, the readers caught up

    assert idle_requests(24) < 1.5 * idle_requests(2)


def test_a_copied_partition_is_followed_again_when_another_command_asks_for_a_repair(tenants):
    fleet = tenants(1)
    fleet.orders = replace(fleet.orders, sources=[replace(fleet.orders.sources[0], snapshot="only")])
    with fleet:
        fleet.await_all()
        fleet.fleet.copied.add("main/t0")
        fleet.until(lambda: fleet.slots() == {"t0": None} and not fleet.reports())
        fleet.databases["t0"].rows.append((1, "unlogged", 0))
        inbox(fleet.track("t0")).send(Request(repair=(fleet.databases["t0"].table,)))
        fleet.await_all()


def test_a_command_that_only_works_on_the_pipeline_removes_nothing(tenants):
    fleet = tenants(2)
    with fleet:
        fleet.await_all()
    fleet.orders = replace(fleet.orders, complete=False)
    with patch.object(Server, "partitions", lambda self: ["t0"]), fleet:
        fleet.databases["t1"].insert(1)
        fleet.await_all()
    assert fleet.databases["t1"].drops == 0


def test_a_slot_that_cannot_be_dropped_is_shown_and_tried_again(tenants):
    with tenants(2) as fleet:
        fleet.await_all()
        with patch.object(Server, "drop", side_effect=TailraceError("no password")):
            assert "no password" in fleet.signal("remove", "t0").error
            assert "such as a slot" in status(fleet.fleet, []).errors[0]
        fleet.until(lambda: fleet.databases["t0"].drops and "t0" not in fleet.slots())


def test_a_bug_in_one_partitions_snapshot_stops_no_other(tenants):
    fleet = tenants(2)
    fleet.databases["t0"].await_visible = lambda position: {}["a bug"]
    with fleet:
        fleet.await_all("t1")
        assert (
            "KeyError" in fleet.until(lambda: setbacks(fleet.track("t0")))[fleet.databases["t0"].table].error
        )


@pytest.mark.campaign
def test_capture_outlasts_an_outage_of_the_journals_store(tenants, s3, minio):
    with tenants(3, place=s3) as fleet:
        fleet.await_all()
        minio.kill()
        for database in fleet.databases.values():
            database.insert(1)
        time.sleep(45)  # longer than a lease, and than the client's own retries
        minio.start()
        fleet.await_all()


def test_a_leader_from_before_rosters_is_left_alone_until_it_stops(tenants):
    fleet = tenants(1)
    old = Lease(fleet.journal.store, "capture main/t0")
    old.acquire()
    with fleet:
        with old:
            with pytest.raises(TailraceError, match="An older Tailrace"):
                Catching(fleet.crew, fleet.fleet).all(caught_up)
            time.sleep(0.3)
            assert fleet.databases["t0"].connections == 0
        fleet.await_all()
