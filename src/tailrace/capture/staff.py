"""The capture tasks of one director: keeping them running, and handing partitions from one to another."""

from __future__ import annotations

import time
import uuid
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Protocol

from tailrace.capture.crew import Stopped, in_background
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import Roster, spread
from tailrace.capture.task import run_task
from tailrace.journal import Journal
from tailrace.journal.lease import SECONDS, Holder
from tailrace.model.errors import Unavailable

_PARTING_SECONDS = 18.0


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


@dataclass
class _Job:
    name: str = field(default_factory=lambda: uuid.uuid4().hex[:16])
    ended: Future[None] | None = None  # None until the roster names it
    secrets: int = 0
    seen: float | None = None  # when its lease last was


class Staff:
    def __init__(self, fleet: Fleet, launcher: Launcher) -> None:
        self._fleet, self._launcher = fleet, launcher
        self._jobs: dict[int, _Job] = {}
        self._parting: list[_Job] = []
        self._releases: dict[str, tuple[str, int]] = {}  # the task that is to let a track go, and since when
        self._ending = False

    def assign(self, roster: Roster, tasks: dict[str, Holder]) -> Roster:
        """`tasks` are those that hold their leases now."""
        self._review(tasks)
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

    def launch(self) -> None:
        """Once the roster that names them is published."""
        for job in self._jobs.values():
            if job.ended is None:
                job.secrets = self._fleet.orders.secrets
                job.ended = in_background(partial(self._launcher.run, job.name, lambda: self._ending))

    def dismiss(self) -> None:
        """Wait for each task's last write."""
        self._ending, deadline = True, time.monotonic() + _PARTING_SECONDS
        while time.monotonic() < deadline and any(
            job.ended and not job.ended.done() for job in self._all_jobs()
        ):
            time.sleep(0.005)

    def raise_failure(self) -> None:
        for job in self._all_jobs():
            _raise_failure(job)

    def _all_jobs(self) -> list[_Job]:
        return [*self._jobs.values(), *self._parting]

    def _review(self, tasks: dict[str, Holder]) -> None:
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


def _raise_failure(job: _Job) -> None:
    """A task that was merely lost is started again."""
    if job.ended and job.ended.done() and not isinstance(job.ended.exception(), Unavailable | Stopped):
        job.ended.result()
