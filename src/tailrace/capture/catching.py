"""For commands that end: doing something for every partition that exists now, whoever captures it."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from typing import TypeVar

from tailrace.capture.crew import Crew
from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import DIRECTOR, Roster, announced, is_led_by_format_1
from tailrace.capture.watch import StillWatch, Watch
from tailrace.journal.board import Board
from tailrace.journal.lease import Lease, Report
from tailrace.journal.signals import Signals
from tailrace.model.errors import JournalFailure, TailraceError

T = TypeVar("T")

_CLOSING_SECONDS = 3.0


class Catching:
    """A partition that fails spoils nothing for the others: its error joins `failures`."""

    def __init__(self, crew: Crew, fleet: Fleet) -> None:
        self._crew, self._fleet, self._store = crew, fleet, fleet.journal.store
        self._signals: set[str] = set()
        self.failures: list[TailraceError] = []

    def all(self, work: Callable[[Watch], T]) -> dict[Feed, T]:
        roster, feeds = self._await_roster(), []
        for source in self._fleet.orders.sources:
            try:
                feeds += self._fleet.discover(roster.spec(source))
            except TailraceError as error:
                self._fail(source.name, error)

        def watched(feed: Feed) -> T:
            place = roster.places.get(feed.track.name)
            still = place is not None and place.slot is None and not feed.is_asked_to_repair()
            return work((StillWatch if still else Watch)(feed, self._crew.stopped))

        return self.each(watched, feeds)

    def each(self, work: Callable[[Feed], T], feeds: Sequence[Feed]) -> dict[Feed, T]:
        def attempt(feed: Feed) -> list[tuple[Feed, T]]:
            try:
                return [(feed, work(feed))]
            except TailraceError as error:
                self._fail(feed.track.name, error)
                return []

        return dict(pair for found in self._crew.map(attempt, feeds) for pair in found)

    def await_outcomes(self) -> None:
        """Give the director a moment to close the signals that have had their effect."""
        deadline = time.monotonic() + _CLOSING_SECONDS * (1 + self._store.remote)
        while self._signals and time.monotonic() < deadline:
            self._signals &= {signal.id for signal in Signals(self._store).open()}
            self._crew.wait(self._store.tick)

    def _fail(self, subject: str, error: TailraceError) -> None:
        if self._fleet.roster().alone or isinstance(error, JournalFailure):
            raise error
        self.failures.append(TailraceError(f"{subject} is not up to date: {error.cause}", error.remedy))

    def _await_roster(self) -> Roster:
        """One that follows from the signals sent so far, and that its partitions go by, or fail to."""
        if is_led_by_format_1(self._store):
            raise TailraceError(
                "An older Tailrace is capturing into this journal", "Stop or upgrade it first."
            )
        signals = Signals(self._store)
        self._signals = {signal.id for signal in signals.open()}
        while True:
            roster = announced(self._store)
            owed = self._signals and self._signals & {signal.id for signal in signals.open()}
            if roster and all(id in roster.applied for id in owed) and self._is_in_force(roster):
                return roster
            Lease(self._store, DIRECTOR).check_patience()
            self._crew.wait(self._store.tick)

    def _is_in_force(self, roster: Roster) -> bool:
        reports = Board.of(self._store).reports()
        return all(
            (report := reports.get(name, Report())).hopeless
            or (not place.leaving and (place.slot is None or report.version >= roster.version))
            for name, place in roster.places.items()
        )


def caught_up(watch: Watch) -> Watch:
    with watch.feed.connect() as partition:
        watch.catch_up(partition)
    return watch
