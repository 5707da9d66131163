"""Writing a plan to a sink of messages: going on from its last commit, and holding what it refuses."""

from __future__ import annotations

import hashlib
import time
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import Any

from tailrace.journal import Journal, codec
from tailrace.journal.marks import Mark
from tailrace.journal.planner import Plan, Reload, Takes, shapes_of
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import Fenced, TailraceError, Unavailable
from tailrace.model.spec import SinkSpec
from tailrace.model.stream import Refused, StreamSink, Writer
from tailrace.model.style import Style
from tailrace.outlets.course import At, Course
from tailrace.outlets.ordered import OrderedCourse
from tailrace.outlets.scheme import fix_scheme
from tailrace.outlets.timed import TimedCourse
from tailrace.plugins import open_stream

_END = (1 << 62, 0)
_MOST_REJECTIONS = 500  # in one plan, so that a mark stays small
_LONGEST_TEXT = 500


def takes(style: Style) -> Takes:
    return "times" if style.family == "differential" else "messages"


def begin(journal: Journal, spec: SinkSpec) -> None:
    """At each start. What was refused is tried again, since a setting may have changed."""
    style, plans = open_stream(spec).style, Plans(journal, spec.name)
    fix_scheme(journal, spec.name, style, spec.url)
    (plan, done), refused = plans.last(), plans.refused()
    if (
        not done
        and (mark := codec.load(Mark, journal.store, _mark_file(spec.name)))
        and mark.plan == plan.number
    ):
        refused |= Sending(journal, spec.name, style, plan).course.held(mark).refused()
    for name in refused:
        plans.reloads.send(Reload(*name))


def _mark_file(sink: str) -> str:
    return f"sinks/{sink}/mark.json"


class Sending:
    def __init__(self, journal: Journal, sink: str, style: Style, plan: Plan) -> None:
        self._store, self._sink, self._plan, journal = journal.store, sink, plan, journal.on(plan.branch)
        self._plans, self._file = Plans(journal, sink), _mark_file(sink)
        # What is read from the beginning has other parts after a compaction.
        bases = (Track(journal, name).base() for name in plan.end if not plan.start.get(name))
        terms = codec.dump(plan) + b"".join(b" %d" % base for base in bases if base)
        self.start = Mark(plan.number, hashlib.sha256(terms).hexdigest()[:16])
        self._mark = self.start
        style = replace(style, routes=shapes_of(journal, plan).policy.routes)
        held = self._plans.held_after(plan.number - 1)
        self.course: Course = (
            TimedCourse(journal, sink, plan, style, held)
            if plan.time
            else OrderedCourse(journal, plan, style, held)
        )

    def write(self, sink: StreamSink, items: Iterable[Any] | None = None) -> None:
        """`items` are those of the whole plan. To go on from anywhere else, it reads the journal itself."""
        if self._plans.is_done(self._plan.number):
            return
        with closing(sink.open()) as writer:
            if not self._claim(writer):
                return
            while self._mark.at != _END:
                try:
                    self._attempt(
                        writer, items if items is not None and self._mark == self.start else self._items()
                    )
                except Refused as error:
                    writer.abort()
                    self._reject(error)
        self._plans.finish(self._plan.number, held=self.course.held(self._mark))

    def _claim(self, writer: Writer) -> bool:
        stored, mark = writer.claim(), codec.load(Mark, self._store, self._file)
        if stored is not None:
            mark = codec.parse(Mark, stored, self._store, self._file)
        if self._plans.is_done(self._plan.number):  # by a rival
            return False
        if mark and mark.plan >= self.start.plan:
            if mark.digest != self.start.digest:
                raise TailraceError(
                    f"Sink {self._sink} has been sent changes that the journal lacks",
                    "If the journal was restored from a backup, give the sink a new name and new topics.",
                )
            self._mark = mark
        return True

    def _items(self) -> Iterator[Any]:
        return (item for read in self.course.reads(self._mark) for item in read.items())

    def _attempt(self, writer: Writer, items: Iterable[Any]) -> None:
        written: list[At] = []
        looked = time.monotonic()
        for batch in self.course.batches(items, self._mark, writer.registry):
            if time.monotonic() > looked + 1:  # we may have been frozen, and not every destination can tell
                if self._plans.is_done(self._plan.number):
                    raise Fenced(f"Another instance has taken over sink {self._sink}")
                looked = time.monotonic()
            writer.write(replace(batch.messages, at=(self._plan.number, *batch.at)))
            written.append(batch.at)
            if writer.due(batch.whole):
                self._commit(writer, batch.after, written)
        self._commit(writer, _END, written)

    def _commit(self, writer: Writer, at: At, written: list[At]) -> None:
        mark = replace(self._mark, at=at)
        writer.commit(stored := codec.dump(mark))
        self._mark = mark
        if at != _END or mark.rejections:  # else the plan's own end says it, a moment later
            self._store.replace(self._file, stored)
        self.course.committed(written)
        written.clear()

    def _reject(self, error: Refused) -> None:
        new, others = self.course.rejection(error), self._mark.rejections
        old = new and next((r for r in others if (r.name, r.topic) == (new.name, new.topic)), None)
        if new and old and old.number == new.number and new.number % 2:  # so it was the announcement
            new = replace(new, number=new.number - 1)
        if new is None or (old and old.number <= new.number):
            raise Unavailable(
                f"A record for {error.topic or self._sink} was refused: {error.cause}", error.remedy
            )
        if len(others) >= _MOST_REJECTIONS:
            raise Unavailable(
                f"Over {_MOST_REJECTIONS} tables were refused at once: {error.cause}", error.remedy
            )
        new = replace(new, cause=new.cause[:_LONGEST_TEXT].rstrip("."), remedy=new.remedy[:_LONGEST_TEXT])
        self._mark = replace(self._mark, rejections=(*(r for r in others if r is not old), new))
