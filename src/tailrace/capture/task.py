"""The capture task. The same code runs on a Spark executor and under `tailrace capture`.

It captures the partitions that the roster grants it, for as long as its director holds the lease. What it
asks of the journal while they are idle does not grow with their number.
"""

from __future__ import annotations

import ctypes
import platform
import threading
import time
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from tailrace.capture.feed import Feed
from tailrace.capture.roster import DIRECTOR, Roster, load, relevant
from tailrace.capture.shift import Shift, Terms
from tailrace.journal import Journal
from tailrace.journal.board import TASKS
from tailrace.journal.idle import Note, read_notes, write_notes
from tailrace.journal.lease import SECONDS, Lease
from tailrace.journal.requests import answer_bells
from tailrace.model.errors import Unavailable

IDLE_SECONDS = 5.0  # logs that move only for tables that are not captured are noted this often
_POLL_SECONDS = 0.05
_POLLS_A_SECOND = 200  # at most, by all partitions of a task together
_LONGEST_POLL = 0.25
_PARTING_SECONDS = 15.0
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of mallopt


def run_task(journal: Journal, name: str, stopped: Callable[[], bool], attempt: int | None = None) -> None:
    reuse_freed_memory()
    lease = Lease(journal.store, name, TASKS, attempt)
    if lease.acquire():
        with lease:
            _Task(journal, name, lease).run(stopped)


def reuse_freed_memory() -> None:
    """Otherwise glibc hands each step's columns back to the kernel, and faults the next ones in again."""
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, 48 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)


class _Task:
    def __init__(self, journal: Journal, name: str, lease: Lease) -> None:
        self._journal, self._store, self._name, self._lease = journal, journal.store, name, lease
        self._roster = Roster()
        self._shifts: dict[str, Shift] = {}
        self._notes: dict[str, Note] = {}  # everyone's
        self._written: dict[str, Note] = {}
        self._changed = threading.Event()
        self._permitted_at = self._noted_at = time.monotonic()
        self._revoked = self._staffed = False
        self._turn = 0

    def run(self, stopped: Callable[[], bool]) -> None:
        try:
            self._read_roster()
            while not (stopped() or self._revoked or self._lease.lost):
                try:
                    self._tend()
                except Unavailable:
                    if time.monotonic() > self._permitted_at + SECONDS:
                        raise
                self._changed.wait(2 * self._store.tick if self._store.remote else self._store.tick)
                self._publish()
        finally:
            for shift in self._shifts.values():
                shift.stop()
            deadline = time.monotonic() + _PARTING_SECONDS
            for shift in self._shifts.values():
                shift.thread.join(max(0.0, deadline - time.monotonic()))
        self._raise_failure()

    def _tend(self) -> None:
        self._raise_failure()
        if time.monotonic() > self._permitted_at + 4 * self._store.tick:
            self._read_roster()
        if self._revoked:
            return
        if not self._staffed:
            self._staff()
        for track in answer_bells(self._store, self._shifts):
            self._shifts[track].ring()
        if self._shifts and time.monotonic() > self._noted_at + IDLE_SECONDS:
            self._noted_at, self._turn = time.monotonic(), self._turn + 1
            list(self._shifts.values())[self._turn % len(self._shifts)].ring()  # a sender may have died
            self._note()

    def _read_roster(self) -> None:
        asked, director = time.monotonic(), Lease(self._store, DIRECTOR).holder()
        if director and director.version != self._roster.version:
            roster = load(self._store, director.version)
            if roster is None and director.version:  # we were frozen just now
                return
            self._roster, self._staffed = roster or Roster(), False
        ours = director and director.id == self._roster.director and self._name in self._roster.tasks
        self._revoked = self._revoked or not ours
        self._permitted_at = asked

    def _staff(self) -> None:
        """Start and stop shifts until they are those of the roster."""
        roster = self._roster
        places = {name: place for name, place in roster.places.items() if place.task == self._name}
        seconds = min(_LONGEST_POLL, max(_POLL_SECONDS, len(places) / _POLLS_A_SECOND))
        specs = {name: roster.spec(roster.sources[p.source], p.partition) for name, p in places.items()}
        wanted = {
            name: Feed.of(self._journal, replace(spec, task=self._name), places[name].partition)
            for name, spec in specs.items()
        }
        for name, shift in list(self._shifts.items()):
            if name not in places or (shift.feed, shift.leaving) != (
                wanted[name],
                bool(places[name].leaving),
            ):
                shift.stop()
            if shift.stopping and not shift.thread.is_alive():
                del self._shifts[name]
        if places.keys() - self._shifts.keys():
            self._notes.update(read_notes(self._store))
        for name, place in places.items():
            pauses = relevant(roster.paused, place.source, place.partition)
            terms = Terms(roster.version, pauses, seconds, roster.alone and not place.leaving, roster.full)
            if name not in self._shifts:
                permitted = partial(self._permits, name)
                self._shifts[name] = Shift(
                    wanted[name], bool(place.leaving), terms, self._notes, permitted, self._changed.set
                )
            elif not self._shifts[name].stopping:
                self._shifts[name].terms = terms
        self._staffed = not any(shift.stopping for shift in self._shifts.values())
        self._changed.set()

    def _permits(self, track: str) -> bool:
        """So that a task that wakes from a freeze does not fence its successor."""
        place = self._roster.places.get(track)
        fresh = time.monotonic() < self._permitted_at + SECONDS / 2
        return fresh and not self._revoked and place is not None and place.task == self._name

    def _note(self) -> None:
        idle = {name: note for name, shift in self._shifts.items() if (note := shift.idle)}
        if any(self._notes.get(name) != note for name, note in idle.items()):
            self._written |= idle
            write_notes(self._store, self._name, self._written)
            # Whoever is granted a track after this sees its note, so the source may forget what it covers.
            self._read_roster()
            self._notes.update((name, note) for name, note in idle.items() if self._permits(name))

    def _publish(self) -> None:
        urgent = self._changed.is_set()
        self._changed.clear()
        self._lease.reports = {name: shift.report for name, shift in self._shifts.items()}
        if self._staffed:
            self._lease.version = self._roster.version
        if urgent:
            self._lease.post()
            time.sleep(self._store.tick / 4)  # many busy partitions must not keep this thread spinning

    def _raise_failure(self) -> None:
        for shift in self._shifts.values():
            if shift.failure is not None:
                raise shift.failure
