"""A differential topic. An offset is a tick's number, then a message's place among that tick's.

A topic has messages at each tick in which one of its tables changed, and at the last. The progress it had
at other ticks is as if compacted away, for the next statement covers the same times.

Once history is compacted, the topic begins at the first tick that is kept and past every base,
with all its rows.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from tailrace.gateway.batches import Run
from tailrace.gateway.cache import Cache
from tailrace.gateway.index import Index
from tailrace.gateway.lanes import Company, Lane
from tailrace.gateway.spool import Spool
from tailrace.gateway.stored import TICK_BITS, Label
from tailrace.gateway.ticks import Ticks
from tailrace.journal.marks import Span
from tailrace.model.errors import Compacted
from tailrace.model.schema import TableId
from tailrace.outlets.differential import Differential

_PLACES = (1 << TICK_BITS) - 1


class Differentials:
    """A `Differential` is for one thread at a time, and remembers what the next span needs."""

    def __init__(self, make: Callable[[], Differential]) -> None:
        self._make, self._free = make, list[Differential]()

    def values(self, topic: str, members: list[tuple[str, TableId]], span: Span) -> Iterator[bytes]:
        encoder = None
        with suppress(IndexError):
            encoder = self._free.pop()
        encoder = encoder or self._make()
        for messages in encoder.messages(topic, members, span):
            yield from messages.records["value"].to_pylist()
        self._free.append(encoder)


class TimedLane(Lane):
    def __init__(self, topic: str, ticks: Ticks, differentials: Differentials, cache: Cache) -> None:
        self.label, self._ticks, self._differentials, self._cache = (
            Label(topic, "times"),
            ticks,
            differentials,
            cache,
        )
        self.members: list[tuple[Index, TableId]] = []
        self._first: tuple[dict[str, int], int] = {}, 0  # by the bases

    @property
    def end(self) -> int:
        return (self._ticks.last + 1) << TICK_BITS

    def has(self, offset: int) -> bool:
        return not 0 < offset <= max(self._first[1], self._ticks.floor) << TICK_BITS

    def seek(self, time: int) -> tuple[int, int] | None:
        last, first = self._ticks.last, self._beginning()
        if self._ticks[last].time < time or first > last:
            return None
        tick = self._next(self._ticks.first(lambda tick: tick.time >= time, max(1, first), last), last)
        return 0 if tick == first else tick << TICK_BITS, self._ticks[tick].time

    def runs(self, offset: int, end: int, company: Company) -> Iterator[Run]:
        tick, first = -1, self._beginning()
        if not self.has(offset):
            raise Compacted(f"Offset {offset} is no longer in the journal")  # the next fetch says so
        offset = max(offset, first << TICK_BITS)
        while offset < end:
            if tick != offset >> TICK_BITS:
                tick = self._next(max(1, offset >> TICK_BITS), (end >> TICK_BITS) - 1)
            offset = max(offset, tick << TICK_BITS)
            run = self._cache.get((self, first, offset), partial(self._run, first, tick, offset))
            yield run
            if run.refusal:
                return
            offset = run.stop

    def _beginning(self) -> int:
        """The tick that has all rows, or 0 if nothing was compacted. It may be yet to come."""
        bases = {index.track.name: index.base for index, _ in list(self.members) if index.base}
        floor = self._ticks.floor
        if bases != self._first[0] or not floor <= self._first[1] < self._ticks.last:
            passed = self._ticks.first(
                lambda tick: all(tick.cut.get(name, 0) >= base for name, base in bases.items()),
                max(1, floor),
                self._ticks.last + 1,
            )
            self._first = bases, passed if bases else floor
        return self._first[1]

    def _next(self, first: int, last: int) -> int:
        """The first tick in a range that has messages."""
        if first in (last, self._first[1]):
            return first
        cut, changes = self._ticks[first - 1].cut, dict[str, int]()
        for index, table in list(self.members):
            name = index.track.name
            if (found := index.next_change(table, cut.get(name, 0))) is not None:
                changes[name] = min(found, changes.get(name, found))
        return self._ticks.first(lambda t: any(t.cut.get(n, 0) >= s for n, s in changes.items()), first, last)

    def _lower(self, tick: int) -> int:
        """The time after the last earlier tick at which a table changed."""
        cut, changes = self._ticks[tick - 1].cut, dict[str, int]()
        for index, table in list(self.members):
            name = index.track.name
            if found := index.last_change(table, cut.get(name, 0)):
                changes[name] = max(found, changes.get(name, 0))
        if not changes:
            return 0
        low = max(1, self._first[1])
        last = self._ticks.first(
            lambda t: all(t.cut.get(n, 0) >= s for n, s in changes.items()), low, tick - 1
        )
        return self._ticks[max(last, self._first[1])].time + 1

    def _run(self, first: int, tick: int, offset: int) -> Run:
        time, stop, place = self._ticks[tick].time, (tick + 1) << TICK_BITS, offset & _PLACES
        if offset == stop - 1:  # no record has a tick's last offset
            return Run(stop, time)
        spool = self._cache.get(
            (self, "spool", tick, tick == first), partial(self._spool, tick, tick == first)
        )
        if place >= len(spool):
            return Run(offset, time, refusal=spool.refusal) if spool.refusal else Run(stop, time)
        last = place + 1 == len(spool) and not spool.refusal
        return Run.of(spool.record(place), np.array([offset]), stop if last else offset + 1, time)

    def _spool(self, tick: int, whole: bool) -> Spool:
        now = self._ticks[tick]
        members = [(index.track.name, table) for index, table in list(self.members)]
        span = (
            Span(0, now.time, {}, now.cut)
            if whole
            else Span(self._lower(tick), now.time, self._ticks[tick - 1].cut, now.cut)
        )
        return Spool(self._differentials.values(self.label.topic, members, span), _PLACES - 1)
