"""What makes the read of a small table cheap."""

from contextlib import closing

import pytest

from tailrace.model.errors import Unavailable
from tailrace.reconcile.attempt import Attempt, Read
from tailrace.reconcile.sharing import connected, sharing
from tests.memory import SCHEMA, TABLE


class Connection:
    closed = False

    def close(self):
        self.closed = True


class Feed:
    def connect(self):
        return closing(Connection())


def test_a_connection_is_kept_until_a_read_fails_or_the_task_ends():
    feed = Feed()
    with connected(feed) as alone:
        pass
    assert alone.closed
    with sharing():
        with connected(feed) as first:
            pass
        with pytest.raises(Unavailable), connected(feed) as second:
            raise Unavailable("lost")
        with connected(feed) as third:
            pass
        assert first is second
        assert second.closed
        assert not third.closed
    assert third.closed


def test_a_range_whose_note_a_power_cut_emptied_is_unread(track):
    attempt = Attempt(track, TABLE, SCHEMA.id, 1, "a")
    attempt.keep_range(0, Read(()))
    assert attempt.range_read(0) == Read(())
    (track.journal.store.root / track.path("work/a/0.json")).write_bytes(b"")
    assert attempt.range_read(0) is None
    attempt.keep_range(0, Read((), substituted=1))
    assert attempt.range_read(0).substituted == 1
