"""Waiting for capture, wherever it runs, by watching its track."""

from __future__ import annotations

import time
from collections.abc import Callable

from tailrace.capture.crew import Stopped
from tailrace.capture.feed import Feed
from tailrace.capture.roster import announced
from tailrace.journal.board import Board
from tailrace.journal.records import State
from tailrace.journal.requests import Request, inbox
from tailrace.model.errors import Unavailable
from tailrace.model.source import Partition

_NUDGE_SECONDS = 0.5
_UNSEEN_SECONDS = 10.0


class Watch:
    still = False

    def __init__(self, feed: Feed, stopped: Callable[[], bool]) -> None:
        self.feed = feed
        self.stopped = stopped
        self._inbox = inbox(feed.track)
        self._state = feed.track.state()
        self._seen = time.monotonic()

    def state(self) -> State:
        """The track's state now. The same object moves on at the next call."""
        return self.feed.track.refresh(self._state)

    def ask(self, request: Request) -> State:
        """Send a request, and wait until it is dealt with."""
        name = self._inbox.send(request)
        while not self._inbox.answered(name):
            self.wait()
        return self.state()

    def catch_up(self, partition: Partition) -> State:
        """Wait until the journal holds all that is in the source's log now."""
        # The answer shows a writer that has started, and so has told of new tables.
        state = self.ask(Request())
        mark = partition.end()
        nudged, pause = 0.0, _NUDGE_SECONDS / 16
        while state.position is None or not partition.reached(state.position, mark):
            if time.monotonic() > nudged + pause:
                self.ask(Request())
                nudged, pause = time.monotonic(), min(2 * pause, _NUDGE_SECONDS)
            else:
                self.wait()
            state = self.state()
        return state

    def wait(self) -> None:
        if self.stopped():
            raise Stopped
        store, name = self.feed.track.journal.store, self.feed.track.name
        if report := Board.of(store).reports().get(name):
            self._seen = time.monotonic()
            if report.hopeless:
                raise Unavailable(report.error)
        elif time.monotonic() > self._seen + _UNSEEN_SECONDS:
            self._seen = time.monotonic()
            roster = announced(store)
            if roster and (name not in roster.places or roster.places[name].slot is None):
                raise Unavailable(f"The instance that leads does not follow {name}", "See 'tailrace status'.")
        time.sleep(store.tick)


class StillWatch(Watch):
    """Of a partition that is no longer followed: its source is compared with the journal as it stands."""

    still = True

    def catch_up(self, partition: Partition) -> State:
        return self.state()
