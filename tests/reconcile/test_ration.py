"""Limits on reading a server."""

import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import pytest

from tailrace.capture.crew import Stopped
from tailrace.capture.feed import Feed
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.spec import Reads, SourceSpec
from tailrace.reconcile import ration
from tailrace.reconcile.cluster import Task
from tailrace.reconcile.ration import Ration, paced
from tests.harness import eventually
from tests.memory import TABLE, rows, with_rows


class Direct:
    def map(self, label, tasks):
        return [task.run() for task in tasks]


def rationed(track, url="mysql://u@db-01/shop", cluster=None, stopped=lambda: False, **limits):
    feed = Feed(SourceSpec("main", url, reads=Reads(**limits)), "", track)
    return Ration(cluster or Direct(), feed, stopped, size=lambda result: result)


def test_two_sources_on_one_server_share_its_places(track):
    running, gate = [], threading.Event()

    def read():
        running.append(1)
        return gate.wait(60)

    tasks = [Task(read, Task.ALONE)] * 5
    with ThreadPoolExecutor(3) as threads:
        urls = ("mysql://a@db-01/shop", "mysql://b@db-01/crm", "mysql://a@db-02/shop")
        jobs = [threads.submit(rationed(track, url, parallel=2).map, "read", tasks) for url in urls]
        eventually(lambda: len(running) == 4)
        gate.wait(0.3)
        most = len(running)
        gate.set()
    assert most == 4
    assert [job.result() for job in jobs] == [[True] * 5] * 3


def test_every_byte_is_waited_off_by_one_reader_at_a_time(track, monkeypatch):
    waits, waiting = [], threading.Lock()

    def pause(seconds, stopped):
        assert waiting.acquire(blocking=False)
        waits.append(seconds)
        threading.Event().wait(0.02)
        waiting.release()

    monkeypatch.setattr(ration, "pause", pause)
    sizes = [1000, 2000, 3000, 4000]
    assert rationed(track, rate=500).map("read", [Task(lambda n=n: n, Task.ALONE) for n in sizes]) == sizes
    assert sorted(waits) == [2, 4, 6, 8]


def test_one_long_read_slows_itself(monkeypatch):
    waits, batch = [], rows((1, 1, "a", 1))
    monkeypatch.setattr(ration, "BURST", 2 * batch.batch.nbytes)
    monkeypatch.setattr(ration.time, "sleep", waits.append)
    assert len(list(paced([batch] * 5, batch.batch.nbytes))) == 5
    assert waits == [1, 1, 1]


def test_a_snapshot_is_charged_for_what_it_read(follow, monkeypatch):
    waits = []
    monkeypatch.setattr(ration, "pause", lambda seconds, stopped: waits.append(seconds))
    with follow(with_rows((1, "a", 1), (25, "b", 2)), reads=Reads(rate=10)) as follower:
        follower.settle()
    assert sum(waits) == pytest.approx(sum(piece.size for piece in follower.pieces(TABLE)) / 10)
    assert sum(waits) > 0


def test_failures(track):
    def refuse():
        raise TailraceError("no")

    first, second = rationed(track).map("read", [Task(refuse), Task(lambda: 7)])
    assert (first.cause, second) == ("no", 7)

    class Lost:
        def map(self, label, tasks):
            raise Unavailable("Spark lost it")

    tasks = [replace(Task(int), size=Task.ALONE)] * 9
    with pytest.raises(Unavailable):
        rationed(track, cluster=Lost(), parallel=2).map("read", tasks)
    with pytest.raises(Stopped):
        rationed(track, stopped=lambda: True).map("read", tasks)
    assert track.journal.store.names("leases") == []
