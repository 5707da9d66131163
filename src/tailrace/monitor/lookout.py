"""The latest status, and the last half hour or so for plots. Requests are answered from it, at no cost."""

from __future__ import annotations

import threading
import time
from collections import defaultdict, deque
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tailrace.capture.crew import contained
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import DIRECTOR
from tailrace.config import Config
from tailrace.journal.duty import pause
from tailrace.journal.lease import Lease
from tailrace.model.errors import TailraceError
from tailrace.model.names import source_of
from tailrace.observe.picture import PartitionStatus, Status
from tailrace.observe.recall import Recall
from tailrace.observe.status import status
from tailrace.observe.troubles import Trouble, troubles

EVERY = 5.0  # seconds between looks, and three times that on an object store
_SHARE = 0.05  # of a core, at most
_SAMPLES = 360
_OVERDUE_SECONDS, _FIRST_SECONDS = 120.0, 5.0


@dataclass(frozen=True, slots=True)
class SourceTotals:
    """Of all its partitions, with the worst lag and headroom."""

    name: str
    partitions: int
    running: int
    failing: int
    images: int
    lag: float | None
    tightest: PartitionStatus | None  # the one with the least headroom


@dataclass(frozen=True, slots=True)
class Sample:
    time: float
    sources: dict[str, tuple[float | None, int]]  # lag and images
    sinks: dict[str, tuple[float | None, int]]


@dataclass(frozen=True, slots=True)
class Sight:
    time: float = 0.0  # of `status`
    status: Status | None = None
    leads: bool = False  # this instance directs capture
    error: str = ""  # why there is no later one
    troubles: Sequence[Trouble] = ()
    sources: Sequence[SourceTotals] = ()
    samples: Sequence[Sample] = field(default=(), repr=False)


class Lookout:
    def __init__(self, fleet: Fleet, config: Callable[[], Config]) -> None:
        self.fleet, self._config = fleet, config
        self.sight = Sight()  # replaced whole, as other threads read it
        self.started = threading.Event()
        self.wanted = threading.Event()  # looks cost memory, so they may wait for someone to ask
        self.rest = EVERY
        self._recall, self._samples = Recall(), deque[Sample](maxlen=_SAMPLES)

    def look(self) -> Sight:
        store, config, began = self.fleet.journal.store, self._config(), time.thread_time()
        try:
            now = status(self.fleet, config.sinks, (), config.views, recall=self._recall)
            director = Lease(store, DIRECTOR).holder()
        except Exception as error:  # looking must never stop the pipeline
            cause = str(error if isinstance(error, TailraceError) else contained(error, "The status"))
            last, trouble = self.sight, Trouble("journal", "Reading the journal", cause)
            others = [each for each in last.troubles if each.subject != trouble.subject]
            self.sight = Sight(
                last.time, last.status, last.leads, cause, [trouble, *others], last.sources, last.samples
            )
            return self.sight
        sources, moment = _sources(now), time.time()
        self._samples.append(
            Sample(
                moment,
                {source.name: (source.lag, source.images) for source in sources},
                {sink.name: (sink.lag, sink.images) for sink in now.sinks},
            )
        )
        leads = bool(director and director.here)
        self.sight = Sight(moment, now, leads, "", troubles(now), sources, tuple(self._samples))
        self.rest = max(EVERY * (3 if store.remote else 1), (time.thread_time() - began) / _SHARE)
        return self.sight

    def rouse(self) -> None:
        """The first to ask waits a little for the first look."""
        if not self.wanted.is_set():
            self.wanted.set()
            pause(_FIRST_SECONDS, lambda: bool(self.sight.time or self.sight.error))

    def unready(self) -> str:
        """Why the instance is not at work or standing by. A failing source or sink is no reason."""
        if not self.started.is_set() or not self.sight.time:
            return "starting"
        if self.sight.error or time.time() > self.sight.time + self.rest + _OVERDUE_SECONDS:
            return "the journal cannot be read"
        return ""


def tightness(partition: PartitionStatus) -> tuple[bool, float, int]:
    """Sorts the least headroom first."""
    room = partition.headroom
    seconds = room.seconds if room and room.seconds is not None else float("inf")
    return not (room and room.warning), seconds, -((room and room.held_bytes) or 0)


def _sources(now: Status) -> list[SourceTotals]:
    by_source = defaultdict[str, list[PartitionStatus]](list)
    for partition in now.partitions:
        by_source[source_of(partition.name)].append(partition)
    return [
        SourceTotals(
            name,
            len(partitions),
            sum(p.running and not p.error for p in partitions),
            sum(bool(p.error) for p in partitions),
            sum(p.images for p in partitions),
            max((p.lag for p in partitions if p.lag is not None), default=None),
            min((p for p in partitions if p.headroom), key=tightness, default=None),
        )
        for name, partitions in by_source.items()
    ]
