"""A differential topic. An offset is a tick's number, then a message's place among that tick's.

A topic has messages at each tick in which one of its tables changed, and at the last. The progress it had
at other ticks is as if compacted away, for the next statement covers the same times.
"""

from __future__ import annotations

from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial

import numpy as np

from tailrace.gateway.batches import Run
from tailrace.gateway.cache import Cache
from tailrace.gateway.index import Index
from tailrace.gateway.lanes import Company, Label
from tailrace.gateway.spool import Spool
from tailrace.gateway.ticks import Ticks
from tailrace.model.schema import TableId
from tailrace.outlets.differential import Differential, Span

_PLACE_BITS = 20
_PLACES = (1 << _PLACE_BITS) - 1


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


class TimedLane:
    def __init__(self, topic: str, ticks: Ticks, differentials: Differentials, cache: Cache) -> None:
        self.label, self._ticks, self._differentials, self._cache = (
            Label(topic, "times"),
            ticks,
            differentials,
            cache,
        )
        self.members: list[tuple[Index, TableId]] = []

    @property
    def end(self) -> int:
        return (self._ticks.last + 1) << _PLACE_BITS

    def seek(self, time: int) -> tuple[int, int] | None:
        last = self._ticks.last
        if self._ticks[last].time < time:
            return None
        tick = self._next(self._ticks.first(lambda tick: tick.time >= time, 1, last), last)
        return tick << _PLACE_BITS, self._ticks[tick].time

    def runs(self, offset: int, end: int, company: Company) -> Iterator[Run]:
        tick = -1
        while offset < end:
            if tick != offset >> _PLACE_BITS:
                tick = self._next(max(1, offset >> _PLACE_BITS), (end >> _PLACE_BITS) - 1)
            offset = max(offset, tick << _PLACE_BITS)
            run = self._cache.get((self, offset), partial(self._run, tick, offset))
            yield run
            if run.refusal:
                return
            offset = run.stop

    def _next(self, first: int, last: int) -> int:
        """The first tick in a range that has messages."""
        if first == last:
            return last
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
        last = self._ticks.first(lambda t: all(t.cut.get(n, 0) >= s for n, s in changes.items()), 1, tick - 1)
        return self._ticks[last].time + 1

    def _run(self, tick: int, offset: int) -> Run:
        time, stop, place = self._ticks[tick].time, (tick + 1) << _PLACE_BITS, offset & _PLACES
        if offset == stop - 1:  # where the marker is
            return Run(stop, time)
        spool = self._cache.get((self, "spool", tick), partial(self._spool, tick))
        if place >= len(spool):
            return Run(offset, time, refusal=spool.refusal) if spool.refusal else Run(stop, time)
        last = place + 1 == len(spool) and not spool.refusal
        return Run.of(spool.record(place), np.array([offset]), stop if last else offset + 1, time)

    def _spool(self, tick: int) -> Spool:
        before, now = self._ticks[tick - 1], self._ticks[tick]
        members = [(index.track.name, table) for index, table in list(self.members)]
        span = Span(self._lower(tick), now.time, before.cut, now.cut)
        return Spool(self._differentials.values(self.label.topic, members, span), _PLACES - 1)
