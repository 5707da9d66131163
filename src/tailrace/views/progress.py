"""How far each view is. A segment of the views' track stores that as its position: see docs/journal.md."""

from __future__ import annotations

import hashlib
import json
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass

from tailrace.journal import Journal, codec
from tailrace.journal.records import NUMBERS_PER_IMAGE, State
from tailrace.journal.select import hint
from tailrace.journal.shapes import Name
from tailrace.journal.track import Track
from tailrace.model.events import Position
from tailrace.model.names import source_of
from tailrace.model.schema import TableId
from tailrace.model.spec import Rule, argument, decision
from tailrace.model.views import KIND, TRACK, ViewSpec
from tailrace.views.layout import Unfit


@dataclass(frozen=True, slots=True)
class Input:
    """A table after a segment."""

    track: str
    table: TableId
    segment: int
    number: int  # of its next change
    schema: str

    @property
    def name(self) -> Name:
        return self.track, self.table

    def covers(self, other: Input) -> bool:
        same = (self.number, self.schema) == (other.number, other.schema)
        return self.name == other.name and (same or self.segment >= other.segment)


@dataclass(frozen=True, slots=True)
class Basis:
    """All that a view's rows follow from."""

    query: str = ""  # a digest
    inputs: tuple[Input, ...] = ()

    def covers(self, other: Basis) -> bool:
        alike = (self.query, len(self.inputs)) == (other.query, len(other.inputs))
        return alike and all(map(Input.covers, self.inputs, other.inputs))

    def leads_to(self, other: Basis) -> bool:
        """Whether only rows have changed."""
        shapes = ([(each.name, each.schema) for each in basis.inputs] for basis in (self, other))
        return self.query == other.query and next(shapes) == next(shapes)


@dataclass(frozen=True, slots=True)
class Hold:
    basis: Basis  # that was tried
    cause: str
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Progress:
    table: TableId
    basis: Basis | None = None  # of the rows delivered
    indexes: str = ""  # a file
    hold: Hold | None = None


@dataclass(frozen=True, slots=True)
class _Position:
    views: tuple[Progress, ...] = ()


def has_views(journal: Journal) -> bool:
    """Whether it ever had any. If not, a track of that name is a source's."""
    return journal.kind(TRACK) == KIND


def stored(journal: Journal, state: State) -> dict[TableId, Progress]:
    name = Track(journal, TRACK).segment(state.sequence)
    position = codec.parse(_Position, json.dumps(state.position or {}).encode(), journal.store, name)
    return {view.table: view for view in position.views}


def position(views: Iterable[Progress]) -> Position:
    data: Position = json.loads(codec.dump(_Position(tuple(views))))
    return data


def digest(query: str) -> str:
    return hashlib.sha256(query.encode()).hexdigest()[:24]


class Names:
    """Tables, as a query may name them: with any leading parts left out, or their source's name first."""

    def __init__(self, tables: Iterable[Name]) -> None:
        self._by_name = defaultdict[str, list[Name]](list)
        for name in tables:
            self._by_name[name[1].name.lower()].append(name)

    def find(self, parts: Sequence[str]) -> Name:
        """Raises `Unfit` unless there is exactly one."""
        named, lower = self._by_name.get(parts[-1].lower(), []), [part.lower() for part in parts]
        found = [name for name in named if list(parts) in _spellings(name)]
        found = found or [n for n in named if lower in ([p.lower() for p in s] for s in _spellings(n))]
        text = ".".join(parts)
        if not found:
            tables = [table for names in self._by_name.values() for _, table in names]
            raise Unfit(f"it reads {text}, which is no captured table", hint(text, tables))
        if len(found) > 1:
            names = " or ".join(".".join(_spellings(name)[0]) for name in sorted(found)[:3])
            raise Unfit(f"{text} names more than one table", f"Write {names}.")
        return found[0]


def _spellings(name: Name) -> list[list[str]]:
    table = name[1]
    full = [source_of(name[0]), *filter(None, (table.database, table.schema, table.name))]
    return [*(full[start:] for start in range(len(full))), [table.database, table.name]]


@dataclass(frozen=True, slots=True)
class Standing:
    """What a view should be computed from now, or why it cannot be."""

    basis: Basis
    obstacle: str = ""
    remedy: str = ""
    passing: bool = False  # the obstacle is a table that is being read, or a pause

    def behind(self, progress: Progress | None) -> int:
        """In images of its tables."""
        done = (
            {each.name: each.number for each in progress.basis.inputs} if progress and progress.basis else {}
        )
        owed = {each.name: max(0, each.number - done.get(each.name, 0)) for each in self.basis.inputs}
        return sum(owed.values()) // NUMBERS_PER_IMAGE


class Outlook:
    """The views' tables at the cut that `states` are at. Make a new one when a table comes or goes."""

    def __init__(self, states: Mapping[str, State]) -> None:
        self._states = states
        tracks = ((name, state.tables.values()) for name, state in states.items() if name != TRACK)
        self._names = Names((name, t.table) for name, tables in tracks for t in tables if t.status != "gone")

    def of(self, view: ViewSpec, pauses: Sequence[Rule] = ()) -> Standing:
        from tailrace.views.query import parse  # late, as sqlglot would slow down every command

        try:
            names = [self._names.find(reference.parts) for reference in parse(view.query).references]
        except Unfit as error:
            return Standing(Basis(digest(view.query)), error.cause, error.remedy)
        tables = [(track, self._states[track].tables[table]) for track, table in names]
        inputs = (Input(k, t.table, self._states[k].sequence, t.next_number, t.delivered) for k, t in tables)
        basis = Basis(digest(view.query), tuple(inputs))
        for _, state in tables:
            if not state.flowing or state.unread:  # one that is read silently flows, but lacks rows
                how = "paused" if state.status == "live" else "held"
                how = "being read" if state.status == "snapshot" or state.flowing else how
                return Standing(basis, f"{state.table} is {how}", "It goes on when that table does.", True)
        if decision(pauses, view.table):
            return Standing(basis, "it is paused", f"To go on: tailrace resume {argument(view.name)}", True)
        return Standing(basis)
