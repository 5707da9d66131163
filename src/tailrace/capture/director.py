"""The duty of keeping the roster: finding partitions, dealing them out, and keeping their tasks running."""

from __future__ import annotations

import threading
import time
import uuid
from collections.abc import Callable, Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import cache, partial
from typing import Protocol, TypeVar

from tailrace.capture.crew import Stopped
from tailrace.capture.desk import Desk
from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import DIRECTOR, Place, Roster, latest, publish, spread
from tailrace.capture.task import run_task
from tailrace.journal import Journal
from tailrace.journal.board import Board, Heads
from tailrace.journal.duty import pause, serve
from tailrace.journal.idle import sweep_notes
from tailrace.journal.lease import SECONDS, Holder, Lease, Report, holders
from tailrace.journal.requests import answer_bells
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source

T = TypeVar("T")

DISCOVERY_SECONDS = 3.0
_SWEEP_SECONDS = 300.0
_PARTING_SECONDS = 18.0
_LEAVING_SECONDS = 7 * 86400  # after which a server is taken to be gone for good


class Launcher(Protocol):
    def room(self, wanted: int | None) -> int:
        """How many tasks to run now: at least one, and no more than leave a slot for other work."""

    def run(self, name: str, stopped: Callable[[], bool]) -> None:
        """Run `run_task` somewhere, to its end. `Unavailable` if it was lost."""

    def is_leaving(self, task: Holder) -> bool:
        """Whether the machine of a task is about to go."""

    def abandon(self, name: str) -> None:
        """Free the slot of a task that no longer answers."""


@dataclass(frozen=True, slots=True)
class Here:
    """Runs one task, in this process."""

    journal: Journal

    def room(self, wanted: int | None) -> int:
        return 1

    def run(self, name: str, stopped: Callable[[], bool]) -> None:
        run_task(self.journal, name, stopped)

    def is_leaving(self, task: Holder) -> bool:
        return False

    def abandon(self, name: str) -> None:
        pass


def capture(fleet: Fleet, stopped: Callable[[], bool], launcher: Launcher | None = None) -> None:
    """Capture every partition until `stopped`, standing by while another instance does."""
    store, launch = fleet.journal.store, launcher or Here(fleet.journal)
    # Before format 2, each partition had a lease of its own.
    while not stopped() and any(duty.startswith(f"{DIRECTOR} ") for duty in holders(store)):
        pause(0.5, stopped)
    serve(
        partial(Lease, store, DIRECTOR), lambda lease: _Director(fleet, launch, lease).run(stopped), stopped
    )


@dataclass
class _Job:
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    ended: Future[None] | None = None  # None until the roster names it
    secrets: int = 0
    seen: float | None = None  # when its lease last was


@dataclass
class _Search:
    """For one source's partitions."""

    spec: SourceSpec
    found: Future[Sequence[str]]
    grows: bool
    began: float = field(default_factory=time.monotonic)


class _Director:
    def __init__(self, fleet: Fleet, launcher: Launcher, lease: Lease) -> None:
        self._fleet, self._launcher, self._lease = fleet, launcher, lease
        self._journal, self._store = fleet.journal, fleet.journal.store
        self._roster = latest(self._store)
        self._jobs: dict[int, _Job] = {}
        self._parting: list[_Job] = []
        self._releases: dict[str, tuple[str, int]] = {}  # the task that is to let a track go, and since when
        self._searches: dict[str, _Search] = {}
        self._partitions: dict[str, tuple[SourceSpec, Sequence[str]]] = {}
        self._judged: set[str] = set()
        self._desk = Desk(fleet)
        self._ending = False

    def run(self, stopped: Callable[[], bool]) -> None:
        swept = time.monotonic() - _SWEEP_SECONDS + 10
        try:
            while not stopped() and not self._lease.lost:
                try:
                    self._tend()
                    if time.monotonic() > swept + _SWEEP_SECONDS:
                        swept = time.monotonic()
                        sweep_notes(self._store, self._roster.tasks, Heads(self._journal).look())
                    self._lease.failing(None)
                except Unavailable as error:  # the journal's store is out of reach
                    self._lease.failing(error)
                pause(4 * self._store.tick, stopped)
        finally:
            self._ending, self._lease.version = True, 0  # which ends the tasks, each after its last write
            self._lease.post()
            deadline = time.monotonic() + _PARTING_SECONDS
            while time.monotonic() < deadline and any(
                j.ended and not j.ended.done() for j in self._all_jobs()
            ):
                time.sleep(0.005)
        for job in self._all_jobs():
            _raise_failure(job)

    def _all_jobs(self) -> list[_Job]:
        return [*self._jobs.values(), *self._parting]

    def _tend(self) -> None:
        board = Board.of(self._store)
        tasks, reports = board.tasks(), board.reports()
        roster = self._desk.apply(replace(self._roster, director=self._lease.id))
        roster = self._with_places(roster, reports)
        self._review_jobs(tasks)
        roster = self._with_tasks(roster, tasks)
        if roster != self._roster:
            self._roster = publish(self._store, roster)
        if self._lease.version != self._roster.version:
            self._lease.announce(self._roster.version)
        for job in self._jobs.values():
            if job.ended is None:
                job.secrets = self._fleet.orders.secrets
                job.ended = _in_background(partial(self._launcher.run, job.name, lambda: self._ending))
        if self._is_current():
            self._lease.announce_ready()
            self._desk.close(self._roster, reports)

    def _is_current(self) -> bool:
        """Whether every source has been asked for its partitions under its present spec."""
        return all(
            self._partitions.get(name, (None,))[0] == search.spec for name, search in self._searches.items()
        )

    def _discover(self, roster: Roster) -> None:
        sources = {source.name: roster.spec(source) for source in self._fleet.orders.sources}
        self._searches = {name: search for name, search in self._searches.items() if name in sources}
        errors = {name: report for name, report in self._lease.reports.items() if name in sources}
        for name, spec in sources.items():
            search = self._searches.get(name)
            if search is None or search.spec != spec:
                search = self._searches[name] = _search(spec)
            if not search.found.done():
                continue
            try:
                self._partitions[name] = spec, search.found.result()
                errors.pop(name, None)
            except TailraceError as error:  # the partitions that it had go on
                known = [p.partition for p in roster.places.values() if p.source == name and not p.leaving]
                self._partitions[name], errors[name] = (spec, known), Report(error=str(error))
            if search.grows and time.monotonic() > search.began + DISCOVERY_SECONDS:
                self._searches[name] = _search(spec)
        self._lease.reports = errors

    def _with_places(self, roster: Roster, reports: dict[str, Report]) -> Roster:
        self._discover(roster)
        sources = {source.name: source for source in self._fleet.orders.sources}
        places: dict[str, Place] = {}
        rung = cache(partial(answer_bells, self._store, self._fleet.copied))
        for source in sources.values():
            for partition in self._partitions.get(source.name, (None, ()))[1]:
                feed = Feed.of(self._journal, source, partition)
                name = feed.track.name
                if source.snapshot != "only":
                    self._fleet.copied.discard(name)
                elif name not in self._judged and feed.is_copied():
                    self._fleet.copied.add(name)
                elif name in self._fleet.copied and name in rung() and feed.is_asked_to_repair():
                    self._fleet.copied.discard(name)
                self._judged.add(name)
                places[name] = replace(roster.places.get(name, Place(source.name, partition)), leaving=0.0)
        for name, place in ((name, place) for name, place in roster.places.items() if name not in places):
            unknown = place.source in sources and place.source not in self._partitions
            if not place.leaving:
                stays = unknown or not self._fleet.orders.complete
                places[name] = place if stays else replace(place, leaving=time.time())
            elif not reports.get(name, Report()).left and time.time() < place.leaving + _LEAVING_SECONDS:
                places[name] = place
        used = {place.source for place in places.values()}
        alone = len(sources) == sum(not p.leaving for p in places.values()) == 1 and not any(
            s.grows for s in self._searches.values()
        )
        former = {name: source for name, source in roster.sources.items() if name in used}
        return replace(roster, sources=former | sources, places=places, alone=alone)

    def _review_jobs(self, tasks: dict[str, Holder]) -> None:
        for slot, job in list(self._jobs.items()):
            if job.ended is None:
                continue
            task = tasks.get(job.name)
            job.seen = time.monotonic() if task else job.seen
            if job.seen is not None and time.monotonic() > job.seen + SECONDS / 4 and not job.ended.done():
                self._launcher.abandon(job.name)
            elif not (
                job.ended.done()
                or job.secrets != self._fleet.orders.secrets
                or (task and self._launcher.is_leaving(task))
            ):
                continue
            self._parting.append(self._jobs.pop(slot))
        for job in [job for job in self._parting if job.ended is None or job.ended.done()]:
            self._parting.remove(job)
            _raise_failure(job)

    def _with_tasks(self, roster: Roster, tasks: dict[str, Holder]) -> Roster:
        active = [n for n, place in roster.places.items() if place.leaving or n not in self._fleet.copied]
        count = self._launcher.room(self._fleet.orders.tasks)
        before = {name: place.slot for name, place in roster.places.items() if place.slot is not None}
        slots = spread(active, before, count, even=count != roster.slots)
        used = set(slots.values())
        self._parting += [self._jobs.pop(slot) for slot in self._jobs.keys() - used]
        self._jobs |= {slot: _Job() for slot in used - self._jobs.keys()}
        alive = {job.name for job in self._all_jobs()} & tasks.keys()
        places = {}
        for name, place in roster.places.items():
            task = self._jobs[slots[name]].name if name in slots else ""
            if place.task != task and place.task in alive:
                self._releases[name] = place.task, roster.version
            # It changes hands only once it has been let go, or the two would fence each other.
            old, version = self._releases.get(name, ("", 0))
            if old in alive and (tasks[old].version <= version or name in tasks[old].reports):
                task = ""
            else:
                self._releases.pop(name, None)
            places[name] = replace(place, slot=slots.get(name), task=task)
        names = tuple(sorted(job.name for job in self._jobs.values()))
        return replace(roster, places=places, slots=count, tasks=names)


def _search(spec: SourceSpec) -> _Search:
    source = open_source(spec)
    if source.grows:
        return _Search(spec, _in_background(source.partitions), True)
    found: Future[Sequence[str]] = Future()
    found.set_result(source.partitions())
    return _Search(spec, found, False)


def _raise_failure(job: _Job) -> None:
    """A task that was merely lost is started again."""
    if job.ended and job.ended.done() and not isinstance(job.ended.exception(), Unavailable | Stopped):
        job.ended.result()


def _in_background(work: Callable[[], T]) -> Future[T]:
    """In a daemon thread, so that work which hangs cannot keep the process from ending."""
    future: Future[T] = Future()

    def run() -> None:
        try:
            future.set_result(work())
        except Exception as error:
            future.set_exception(error)

    threading.Thread(target=run, daemon=True).start()
    return future
