"""A topic's differential messages for a span of the journal. They follow from the span alone."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass

import pyarrow as pa

from tailrace.formats.differential import Progress, Updates, avro_schema
from tailrace.formats.topics import Topic, routed_images, routed_schema, topic_of
from tailrace.journal import Journal
from tailrace.journal.history import History
from tailrace.journal.marks import Span
from tailrace.journal.records import Piece, State
from tailrace.journal.shapes import Name
from tailrace.journal.track import Track
from tailrace.model.names import source_of
from tailrace.model.schema import Schema, TableId
from tailrace.model.stream import Messages, Refused, Registry
from tailrace.model.style import Style
from tailrace.outlets.signed import Diffs, Step, steps


@dataclass(frozen=True, slots=True)
class Rows:
    name: Name
    schema: Schema
    images: pa.Table
    diffs: Diffs

    @classmethod
    def of(cls, step: Step) -> Rows:
        return cls((step.track.name, step.pieces[0].table), step.schema, *step.rows())


class Differential:
    """For one thread. `members` are the tables that share a topic."""

    def __init__(self, journal: Journal, style: Style, registry: Registry | None = None) -> None:
        self._journal, self._style, self._registry = journal, style, registry
        self._pieces: dict[str, tuple[tuple[int, int], dict[TableId, list[Piece]]]] = {}
        self._states: dict[str, list[State]] = {}

    def messages(self, topic: str, members: Sequence[Name], span: Span) -> Iterator[Messages]:
        """The consolidated updates, and last the progress."""
        for each in self.statements(topic, members, span, map(Rows.of, self.steps(members, span))):
            yield each if isinstance(each, Messages) else self.progress(each)

    def steps(self, members: Sequence[Name], span: Span) -> Iterator[Step]:
        hidden = [self._hidden(members, cut) for cut in (span.start, span.end)]
        for name, table in members:
            track, start, end = Track(self._journal, name), span.start.get(name, 0), span.end.get(name, 0)
            pieces = self.pieces(name, span).get(table, []) if end > start else []
            was, now = ((name, table) not in names for names in hidden)
            if was and now and not any(piece.truncate or piece.previous for piece in pieces):
                yield from steps(track, pieces)
            elif was or now:  # all its rows are others now, or are written otherwise
                earlier = self._earlier(track, table, start)
                yield from steps(track, earlier, sign=-1) if was else ()
                yield from steps(track, [*earlier, *pieces]) if now else ()

    def statements(
        self, topic: str, members: Sequence[Name], span: Span, found: Iterable[Rows]
    ) -> Iterator[Messages | Progress]:
        """From the rows of `steps`."""
        updates = Updates(topic, span.time, self._style.avro)
        try:
            for rows in found:
                to = self.topic(rows.name)
                schema = routed_schema(rows.schema, to.tenancy)
                updates.add(schema, routed_images(rows.images, rows.schema, to), rows.diffs)
            yield from updates.messages(self._registry)
            shape = self._shape(members, span.end) if self._style.avro else ""
        except Refused as error:
            raise Refused(error.cause, error.remedy, topic) from None
        yield Progress(topic, span.lower, span.time, updates.count, shape)

    def progress(self, statement: Progress) -> Messages:
        try:
            return statement.messages(self._registry)
        except Refused as error:
            raise Refused(error.cause, error.remedy, statement.topic) from None

    def topic(self, name: Name) -> Topic:
        return topic_of(self._style, source_of(name[0]), name[1])

    def topics(self, cut: dict[str, int]) -> dict[str, list[Name]]:
        """All that there are at a cut, with their members, in order."""
        found: dict[str, list[Name]] = {}
        for track, segment in sorted(cut.items()):
            for table in sorted(t.table for t in self.state(track, segment).tables.values() if t.delivered):
                found.setdefault(self.topic((track, table)).name, []).append((track, table))
        return dict(sorted(found.items()))

    def pieces(self, track: str, span: Span) -> dict[TableId, list[Piece]]:
        ends = span.start.get(track, 0), span.end.get(track, 0)
        if track not in self._pieces or self._pieces[track][0] != ends:
            self._pieces[track] = ends, Track(self._journal, track).delivered(*ends)
        return self._pieces[track][1]

    def state(self, track: str, segment: int) -> State:
        """The last two are kept, as a span has two ends."""
        known = self._states.setdefault(track, [])
        if found := next((state for state in known if state.sequence == segment), None):
            return found
        if near := next((state for state in reversed(known) if 0 < segment - state.sequence < 500), None):
            found = Track(self._journal, track).moved(State(near.sequence, tables=dict(near.tables)), segment)
        known[:] = [*known[-1:], found or Track(self._journal, track).state(segment)]
        return known[-1]

    def _hidden(self, members: Sequence[Name], cut: dict[str, int]) -> set[Name]:
        """Those that are gone, if a route merges them or the same table has come from another partition."""
        hidden: set[Name] = set()
        rivals: dict[object, list[tuple[bool, float, Name]]] = {}
        for name in members:
            topic = self.topic(name)
            purged = not topic.keep_removed and (topic.mixed or bool(topic.tenancy))
            state = (
                self.state(name[0], cut.get(name[0], 0)).tables.get(name[1])
                if purged or members[1:]
                else None
            )
            if state and state.delivered:
                there = not (state.returning or (state.status == "gone" and not state.paused))
                hidden |= {name} if purged and not there else set()
                place = (topic.values, name[1].name if topic.tenancy else name[1])
                rivals.setdefault(place, []).append((there, state.read_time, name))
        return hidden | {
            name for some in rivals.values() for there, _, name in sorted(some)[:-1] if not there
        }

    def _earlier(self, track: Track, table: TableId, segment: int) -> list[Piece]:
        """The pieces of a table's content at a segment, then an empty one with its schema there."""
        state = self.state(track.name, segment).tables.get(table)
        if state is None or not state.delivered:
            return []
        history = History.of(track, table)
        places = history.before(state.next_number)
        return [*history.pieces[places.start : places.stop], Piece(table, state.delivered)]

    def _shape(self, members: Sequence[Name], cut: dict[str, int]) -> str:
        """That of the first member."""
        states = ((name, self.state(name[0], cut.get(name[0], 0)).tables.get(name[1])) for name in members)
        known = ((name, state.delivered) for name, state in states if state and state.delivered)
        if (found := next(known, None)) is None:  # a progress statement from before the table is any table's
            table = Track(self._journal, members[0][0]).state().tables[members[0][1]]
            found = members[0], table.schema
        return avro_schema(routed_schema(self._journal.schema(found[1]), self.topic(found[0]).tenancy))
