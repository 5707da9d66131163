"""A plan as one differential time: for every topic, its updates and then its progress."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache, partial
from itertools import chain, groupby
from typing import Any

from tailrace.formats.differential import Progress
from tailrace.journal import Journal, codec
from tailrace.journal.marks import Held, Mark, Rejection, Span, Stall
from tailrace.journal.planner import Plan, shapes_of
from tailrace.journal.shapes import Name
from tailrace.model.stream import Refused, Registry
from tailrace.model.style import Style
from tailrace.outlets.course import At, Batch, Read
from tailrace.outlets.differential import Differential, Rows
from tailrace.outlets.signed import Step


@dataclass(frozen=True, slots=True)
class _Said:
    """Each topic's last committed progress. `shape` is a place in `shapes`."""

    statements: tuple[tuple[str, int, int, int, int], ...] = ()
    shapes: tuple[str, ...] = ()


@dataclass(frozen=True, slots=True)
class _Work:
    part: int
    topic: str
    members: Sequence[Name]
    spans: tuple[Span, ...]
    waits: bool  # it was held, and still is
    stall: Stall | None


class TimedCourse:
    """Part 0 repeats what was last said, and each other part is a topic."""

    def __init__(self, journal: Journal, sink: str, plan: Plan, style: Style, held: Held) -> None:
        self._journal, self._plan, self._style = journal, plan, style
        self._file = f"sinks/{sink}/progress.json"
        self._stalls = {stall.topic: stall for stall in held.topics}
        self._unsent, self._shapes = held.unsent(), shapes_of(journal, plan)
        self._reader = _reader(journal, sink, style)
        self._pending: dict[At, Progress] = {}

    def reads(self, mark: Mark) -> Iterator[Read]:
        for work in self._due(mark):
            for index, span in enumerate(work.spans):
                yield Read(work.part, 0, partial(iter, [(work.part, index, None)]))
                for step in self._reader.steps(work.members, span):
                    yield Read(work.part, step.size, partial(_items, work.part, index, step))

    def batches(self, items: Iterable[Any], mark: Mark, registry: Registry | None) -> Iterator[Batch]:
        differential, self._pending = Differential(self._journal, self._style, registry), {}
        if self._plan.repeats and not mark.at[0]:
            due = {work.topic for work in self._due(mark)}
            for index, statement in enumerate(self._said().values()):
                if statement.topic in due and index >= mark.at[1]:
                    again = replace(differential.progress(statement), repeated=True)
                    yield Batch(again, (0, index), (0, index + 1))
        for part, of_topic in groupby(items, lambda item: item[0]):
            work = self._works[part - 1]
            statements = chain.from_iterable(
                differential.statements(
                    work.topic, work.members, work.spans[i], filter(None, (r for *_, r in rows))
                )
                for i, rows in groupby(of_topic, lambda item: item[1])
            )
            for index, each in enumerate(statements):
                if (part, index) >= mark.at:
                    if isinstance(each, Progress):
                        self._pending[part, index], each = each, differential.progress(each)
                    yield Batch(each, (part, index), (part, index + 1))

    def rejection(self, error: Refused) -> Rejection | None:
        known = any(work.topic == error.topic for work in self._works)
        return Rejection(error.cause, error.remedy, error.topic) if known else None

    def committed(self, batches: Sequence[At]) -> None:
        if new := [self._pending.pop(at) for at in batches if at in self._pending]:
            said = (self._said() | {statement.topic: statement for statement in new}).values()
            shapes = {shape: place for place, shape in enumerate(dict.fromkeys(s.shape for s in said))}
            statements = tuple((s.topic, s.lower, s.time, s.count, shapes[s.shape]) for s in said)
            self._journal.store.replace(self._file, codec.dump(_Said(statements, tuple(shapes))))

    def held(self, mark: Mark) -> Held:
        rejections, stalls = {rejection.topic: rejection for rejection in mark.rejections}, []
        for work in self._works:
            stall = replace(work.stall or Stall(work.topic, (), work.spans), members=tuple(work.members))
            if rejection := rejections.get(work.topic):
                stalls.append(
                    replace(stall, spans=work.spans, cause=rejection.cause, remedy=rejection.remedy)
                )
            elif work.waits:
                stalls.append(stall)
        nowhere = (Span(0, self._plan.time),)
        return Held(topics=(*stalls, *(Stall("", (name,), nowhere) for name in self._shapes.refused)))

    def _due(self, mark: Mark) -> Iterator[_Work]:
        refused = {rejection.topic for rejection in mark.rejections}
        return (w for w in self._works if w.part >= mark.at[0] and not w.waits and w.topic not in refused)

    @cached_property
    def _works(self) -> list[_Work]:
        plan, works = self._plan, []
        whole = Span(plan.lower, plan.time, plan.start, plan.end)
        by_policy, asked = self._shapes.held, {(r.track, r.table) for r in plan.reload}
        for part, (topic, members) in enumerate(self._reader.topics(plan.end).items(), 1):
            members = [name for name in members if name not in self._shapes.refused]
            tracks = {track for track, _ in members}
            start, end = ({t: cut[t] for t in sorted(tracks) if t in cut} for cut in (plan.start, plan.end))
            waits = any(name in by_policy for name in members)
            if stall := self._stalls.get(topic):
                last = stall.spans[-1]
                spans = (*stall.spans, Span(last.time + 1, plan.time, last.end, end))
                waits |= bool(stall.cause) and asked.isdisjoint(members)
            elif any(name in self._unsent for name in members):  # a route has moved them here
                spans = (Span(0, plan.time, {}, end),)
            else:
                firsts = (self._reader.pieces(track, whole).get(table, [])[:1] for track, table in members)
                new = all(first and first[0].first for first in firsts)
                spans = (Span(0 if new else plan.lower, plan.time, start, end),)
            works.append(_Work(part, topic, members, spans, waits, stall))
        return works

    def _said(self) -> dict[str, Progress]:
        said = codec.load(_Said, self._journal.store, self._file) or _Said()
        return {row[0]: Progress(*row[:4], said.shapes[row[4]]) for row in said.statements}


@lru_cache(maxsize=16)
def _reader(journal: Journal, sink: str, style: Style) -> Differential:
    """One for each sink, which saves reading every partition's state for every plan."""
    return Differential(journal, style)


def _items(part: int, index: int, step: Step) -> Iterator[tuple[int, int, Rows]]:
    yield part, index, Rows.of(step)
