"""What a command knows of the partitions: the sources that it was given, and the roster."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.capture.feed import Feed
from tailrace.capture.roster import Roster, latest
from tailrace.journal import Journal
from tailrace.model.retention import Retention
from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source


@dataclass(frozen=True, slots=True)
class Orders:
    sources: Sequence[SourceSpec]
    tasks: int | None = None
    secrets: int = 0  # changes when they do, for a task has those of its start
    complete: bool = True  # whether they are the whole pipeline, so that what they leave out may go
    retention: Retention = Retention()  # noqa: RUF009


class Fleet:
    """Shared by a command's threads."""

    def __init__(self, journal: Journal, orders: Orders) -> None:
        self.journal = journal
        self.orders = orders  # replaced when the configuration is
        self.copied: set[str] = set()  # tracks that are no longer followed under `snapshot: only`
        self._known: tuple[Orders | None, Roster, dict[str, Feed]] = (None, Roster(), {})
        self._read_at = float("-inf")

    def roster(self) -> Roster:
        return self._current()[0]

    def feeds(self) -> dict[str, Feed]:
        """By track. It asks no server, so a database is here only once capture has found it."""
        return self._current()[1]

    def discover(self, source: SourceSpec) -> list[Feed]:
        """A source's partitions as they are now."""
        return [Feed.of(self.journal, source, name) for name in open_source(source).partitions()]

    def _current(self) -> tuple[Roster, dict[str, Feed]]:
        (known_orders, known, feeds), orders, store = self._known, self.orders, self.journal.store
        roster = known
        if time.monotonic() > self._read_at + 8 * store.tick:
            roster, self._read_at = latest(store, known), time.monotonic()
        if roster is not known or orders is not known_orders:
            feeds = {feed.track.name: feed for s in orders.sources for feed in self._feeds(roster, s)}
            self._known = orders, roster, feeds
        return roster, feeds

    def _feeds(self, roster: Roster, source: SourceSpec) -> list[Feed]:
        opened = open_source(roster.spec(source))
        places = [p.partition for p in roster.places.values() if p.source == source.name and not p.leaving]
        return [
            Feed.of(self.journal, source, name) for name in (places if opened.grows else opened.partitions())
        ]
