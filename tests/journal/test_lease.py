import subprocess
import sys
import time

from tailrace.journal import lease
from tailrace.journal.lease import Lease
from tests.harness import eventually


def test_one_holder_at_a_time(track):
    first, second = (Lease(track.journal.store, "capture a/b") for _ in range(2))
    assert first.acquire()
    with first:
        assert not second.acquire()
    assert second.acquire()


def test_a_dead_process_holds_nothing(track):
    code = (
        "import sys; from tailrace.journal import Journal, lease;"
        "assert lease.Lease(Journal.open(sys.argv[1]).store, 'x').acquire()"
    )
    subprocess.run([sys.executable, "-c", code, track.journal.store.root], check=True)
    assert track.journal.store.names("leases") == ["x.json"]
    assert Lease(track.journal.store, "x").acquire()


def test_a_holder_that_slept_too_long_learns_that_it_lost(track, monkeypatch):
    first, second = (Lease(track.journal.store, "x") for _ in range(2))
    assert first.acquire()
    later = time.time() + lease.SECONDS + 1
    monkeypatch.setattr(time, "time", lambda: later)
    assert second.acquire()
    with first:
        eventually(lambda: first.lost)
    assert second.holder() is not None
