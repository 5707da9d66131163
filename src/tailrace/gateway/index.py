"""Finding a table's changes in a track without reading all of it.

Checkpoints say how far each table had come, so they are searched first. Only the footers between two of them,
a chapter, are then read.
"""

from __future__ import annotations

import threading
from bisect import bisect_left, bisect_right
from collections.abc import Callable
from dataclasses import dataclass, field
from time import monotonic
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from tailrace.gateway import limits
from tailrace.gateway.cache import Cache
from tailrace.journal import codec
from tailrace.journal.records import Footer, Piece, State, TableState
from tailrace.journal.segment import read_footer
from tailrace.journal.stretches import Stretches
from tailrace.journal.track import Track
from tailrace.journal.writer import CHECKPOINT_EVERY
from tailrace.model.schema import TableId

_STEP = 64  # footers read at a time


class Segment:
    def __init__(self, track: Track, footer: Footer) -> None:
        self.sequence = footer.sequence
        self.key = footer.sequence, footer.folded  # a base has the number of its last segment
        self.time = round(footer.time * 1e6) // 1000  # of its records, in milliseconds
        self.stretches = Stretches(track, footer)
        # Those that have rows, or in a base all, each with its group.
        self.pieces: dict[TableId, list[tuple[int, Piece]]] = {}
        self.weight = 1000
        for group, members in enumerate(self.stretches.groups):
            for piece in members.pieces:
                self.weight += 1000
                if piece.rows or footer.folded:
                    self.pieces.setdefault(piece.table, []).append((group, piece))
        if silent := [piece for piece in footer.delivered() if piece.silent and piece.rows]:
            self.weight += 1000 * len(silent)
            for piece in silent:  # they take up offsets, but are in no group
                self.pieces.setdefault(piece.table, []).append((-1, piece))
            for pieces in self.pieces.values():
                pieces.sort(key=lambda each: each[1].end)
        if footer.folded:  # it has every table, and would push out all else only to be pushed out in turn
            self.weight = min(self.weight, limits.CACHE_BYTES // 4)


class _Stand(NamedTuple):
    """Where a table stood after a segment."""

    segment: int = 0
    number: int = 0  # its next
    version: int = 0  # changes with whatever an outlet could show of the table, and never changes back

    @classmethod
    def of(cls, state: TableState, segment: int) -> _Stand:
        shown = (state.next_number, state.epoch, state.delivered, state.status == "gone" and state.paused)
        return cls(segment, state.next_number, hash(shown))


@dataclass(frozen=True, slots=True)
class _Mark:
    stands: NDArray[np.int64]  # by each table's slot
    shape: int  # equal in two checkpoints only if no schema was announced between them

    @property
    def weight(self) -> int:
        return 500 + self.stands.nbytes


@dataclass(slots=True)
class _Chapter:
    through: int  # how far it has been read
    stands: dict[TableId, list[_Stand]] = field(default_factory=dict)  # the checkpoint's, then each new one
    announcing: list[int] = field(default_factory=list)
    weight: int = 1000
    lock: threading.Lock = field(default_factory=threading.Lock)


class Index:
    """One thread calls `advance`, and any may search."""

    def __init__(self, track: Track, cache: Cache) -> None:
        self.track, self._cache = track, cache
        self.state = State()
        self.reshaped = 0  # the last segment in which a table's epoch began, as one does with each schema
        self._slots: dict[TableId, int] = {}
        self._checkpoints, self._listed = [0], 0
        self.known_base, self._base_at = 0, 0.0
        self._lock = threading.Lock()

    @property
    def base(self) -> int:
        """The track's, as of a moment ago. Nothing that was cached under another counts."""
        if monotonic() > self._base_at:
            self._base_at, base = monotonic() + 50 * self.track.journal.store.tick, self.track.base()
            if self.known_base < base <= self.state.sequence:
                self._checkpoints, self._listed, self.known_base = [0, base], 0, base
        return self.known_base

    def advance(self, head: int, met: Callable[[TableId], None]) -> None:
        """`met` is told of each new table."""
        # A name can be seen before it is durable, and an offset must never come to mean another change.
        self.track.journal.store.sync(self.track.path("segments"))
        if self.state.sequence:
            footers = self.track.following(self.state, head)
        else:
            footers = iter([self.track.state(head).as_footer("")])
        for footer in footers:
            for table in (state.table for state in footer.tables if state.table not in self.state.tables):
                met(table)
            self.state.apply(footer)
            self.reshaped = max(self.reshaped, max((state.since for state in footer.tables), default=0))

    def end(self, table: TableId) -> int:
        state = self.state.tables.get(table)
        return state.next_number if state else 0

    def segment(self, sequence: int) -> Segment:
        after = 0 if sequence == self.known_base else sequence - 1
        return self._cache.get(
            ("segment", self, after, sequence),
            lambda: Segment(self.track, next(self.track.footers(after, sequence))),
        )

    def segment_of(self, table: TableId, number: int) -> int:
        """The one that has a number below the table's `end`."""
        return self._first(table, lambda stand: stand.number > number)

    def number_after(self, table: TableId, sequence: int) -> int:
        """What the table's end was after a segment."""
        return self._stand(table, sequence).number

    def next_change(self, table: TableId, after: int) -> int | None:
        """The first segment after one in which the table got rows, a schema or an epoch."""
        was, now = self._stand(table, after), self.state.tables.get(table)
        if now is None or _Stand.of(now, 0).version == was.version:
            return None
        return self._first(table, lambda stand: stand.segment > after and stand.version != was.version)

    def last_change(self, table: TableId, through: int) -> int:
        """The last such segment up to one, or 0."""
        now = self._stand(table, through)
        if not now.version:
            return 0
        return self._first(table, lambda stand: stand.version == now.version or stand.segment > through)

    def segment_at(self, time: int) -> int:
        """The first that was written at or after a time in milliseconds. It may be yet to come."""
        segments = range(max(1, self.base), self.state.sequence + 1)
        return segments.start + bisect_left(segments, time, key=lambda n: self.segment(n).time)

    def announcing(self, first: int, last: int) -> int | None:
        """The first segment in a range that announces a schema."""
        marks = self._marks()
        if first <= self.known_base <= last:
            return self.known_base
        while first <= last:
            at = bisect_left(marks, first) - 1
            shape = self._mark(marks[at]).shape
            at = bisect_left(marks, True, at, key=lambda mark: self._mark(mark).shape != shape) - 1
            through = min([last, *marks[at + 1 : at + 2]])
            found = self._chapter(marks[at], lambda c: c.through >= through).announcing  # noqa: B023
            if (place := bisect_left(found, first)) < len(found) and found[place] <= last:
                return found[place]
            first = through + 1
        return None

    def _marks(self) -> list[int]:
        """The checkpoints. One that is missed only makes a chapter longer."""
        head, _ = self.state.sequence, self.base
        if head // CHECKPOINT_EVERY > self._listed // CHECKPOINT_EVERY or not self._listed:
            known = self._checkpoints
            after = f"{known[-1]:020d}.seg" if known[-1] else ""
            names = self.track.journal.store.names(self.track.path("checkpoints"), after)
            found = (int(stem) for name in names if (stem := name.partition(".")[0]).isdecimal())
            self._checkpoints, self._listed = [*known, *(n for n in found if n <= head)], head
        return self._checkpoints

    def _first(self, table: TableId, reached: Callable[[_Stand], bool]) -> int:
        """The segment from which something holds, as it does at the head."""
        marks = self._marks()
        at = len(marks)
        if reached(self._marked(marks[-1], table)):  # most readers are near the head, and need no search
            at = bisect_left(marks, True, key=lambda mark: reached(self._marked(mark, table)))
        chapter = self._chapter(marks[at - 1], lambda c: table in c.stands and reached(c.stands[table][-1]))
        return chapter.stands[table][bisect_left(chapter.stands[table], True, key=reached)].segment

    def _stand(self, table: TableId, sequence: int) -> _Stand:
        marks = self._marks()
        mark = marks[bisect_right(marks, sequence) - 1]
        stands = self._chapter(mark, lambda c: c.through >= sequence).stands.get(table)
        if not stands:
            return self._marked(mark, table)
        return stands[bisect_right(stands, sequence, key=lambda stand: stand.segment) - 1]

    def _marked(self, mark: int, table: TableId) -> _Stand:
        stands, slot = self._mark(mark).stands, self._slots.get(table)
        return _Stand(mark, *(stands[slot].tolist() if slot is not None and slot < len(stands) else ()))

    def _mark(self, sequence: int) -> _Mark:
        def read() -> _Mark:
            store, name = self.track.journal.store, self.track.checkpoint(sequence)
            states = read_footer(store, name).tables if sequence else ()
            with self._lock:
                slots = [self._slots.setdefault(state.table, len(self._slots)) for state in states]
            stands = np.zeros((max(slots, default=-1) + 1, 2), np.int64)
            if states:
                stands[slots] = [_Stand.of(state, sequence)[1:] for state in states]
            return _Mark(stands, sum(hash((s.table, s.epoch, s.delivered, s.paused)) for s in states))

        return self._cache.get(("mark", self, sequence), read)

    def _chapter(self, mark: int, enough: Callable[[_Chapter], bool]) -> _Chapter:
        key = ("chapter", self, mark or -self.known_base)
        chapter = self._cache.get(key, lambda: _Chapter(mark))
        with chapter.lock:
            while not enough(chapter):
                last = min((chapter.through or self.known_base) + _STEP, self.state.sequence)
                if last == chapter.through:
                    store, name = self.track.journal.store, self.track.checkpoint(mark)
                    raise codec.damaged(store, name, "the segments after it disagree with it")
                for footer in self.track.footers(chapter.through, last):
                    self._note(chapter, mark, footer)
                self._cache.put(key, chapter)
        return chapter

    def _note(self, chapter: _Chapter, mark: int, footer: Footer) -> None:
        for state in footer.tables:
            if state.table not in chapter.stands:
                chapter.stands[state.table] = [self._marked(mark, state.table)]
                chapter.weight += 600
            stands, stand = chapter.stands[state.table], _Stand.of(state, footer.sequence)
            if stand.version != stands[-1].version:
                stands.append(stand)
                chapter.weight += 150
        if any(piece.first or piece.previous for piece in footer.delivered()):
            chapter.announcing.append(footer.sequence)
        chapter.through = footer.sequence
