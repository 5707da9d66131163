"""A sink's plans. A batch is fixed before it is written, so every retry and rival writes the same one."""

from __future__ import annotations

import uuid
from collections import Counter
from collections.abc import Callable, Collection, Mapping, Sequence
from dataclasses import dataclass, field
from functools import lru_cache

from tailrace.journal import codec
from tailrace.journal.lease import Lease
from tailrace.journal.records import Piece
from tailrace.journal.requests import Inbox
from tailrace.journal.root import Journal
from tailrace.journal.shapes import Name, Shapes
from tailrace.journal.store import Store
from tailrace.journal.track import Track
from tailrace.model.policy import Policy
from tailrace.model.schema import TableId

Cut = dict[str, int]  # a segment of each track, by name

_KEPT = 64
_USUAL = Policy()
_MOST_BYTES = 2 << 30
_MOST_SEGMENTS = 5000


@dataclass(frozen=True, slots=True)
class Reload:
    """Replace a table of the sink with its content in the journal."""

    track: str
    table: TableId
    accept: bool = False  # and take its new schema, whatever the sink's policy


@dataclass(frozen=True, slots=True)
class Plan:
    """The changes after the cut `start`, through the cut `end`."""

    number: int = 0
    start: Cut = field(default_factory=dict)
    end: Cut = field(default_factory=dict)
    reload: tuple[Reload, ...] = ()
    shapes: str = ""  # the file of its `Shapes`, if it has any


@dataclass(frozen=True, slots=True)
class _Done:
    substituted: tuple[tuple[TableId, int], ...] = ()  # by this plan and all before it


class Plans:
    def __init__(self, journal: Journal, sink: str) -> None:
        self._journal = journal
        self._store = journal.store
        self._sink = sink
        self._folder = f"sinks/{sink}/plans"
        self._quiet: Cut = {}  # nothing to deliver lies between the last plan's end and this
        self.reloads = Inbox(self._store, f"sinks/{sink}/reloads", Reload)

    def lease(self) -> Lease:
        return Lease(self._store, f"sink {self._sink}")

    def get(self, number: int) -> Plan | None:
        return codec.load(Plan, self._store, self._name(number, "json"))

    def last(self) -> tuple[Plan, bool]:
        """The highest plan, and whether it is done. All before it are."""
        while names := [name for name in self._store.names(self._folder) if name.endswith(".json")]:
            if plan := self.get(int(names[-1].partition(".")[0])):
                return plan, self._store.exists(self._name(plan.number, "done"))
        return Plan(), True

    def written(self) -> Cut:
        """The cut through which the sink has everything."""
        plan, done = self.last()
        return plan.end if done else plan.start

    def held(self) -> dict[Name, str]:
        """The tables that the sink's policy holds, each with the cause."""
        return shapes_of(self._journal, self.last()[0]).held

    def substituted(self) -> Counter[TableId]:
        """How many of each table's values the sink has had to change."""
        plan, done = self.last()
        return self._substituted(plan.number if done else plan.number - 1)

    def due(self, tracks: Sequence[str], policy: Policy = _USUAL) -> Plan:
        """The plan to write now: the last if it is not done, else a new one. With nothing new, the last."""
        last, done = self.last()
        if not done:
            return last
        reloads = self.reloads.pending()
        firsts: list[tuple[str, Piece]] = []
        ends = {name: self._extend(name, last.end.get(name, 0), firsts) for name in tracks}
        before = shapes_of(self._journal, last)
        # A table that the sink does not have yet has no schema to protect.
        accepted = {(name, piece.table) for name, piece in firsts if piece.first}
        accepted |= {(reload.track, reload.table) for reload in reloads.values() if reload.accept}
        shapes, refills = before.advance(
            self._journal, policy, [f for f in firsts if f[1].previous], accepted
        )
        if not reloads and shapes == before and all(end == self._quiet[name] for name, end in ends.items()):
            return last
        for name in tracks:  # a segment is seen just before it is durable, and a plan must not outlive one
            self._store.sync(Track(self._journal, name).path("segments"))
        file = last.shapes
        if shapes != before:
            file = f"sinks/{self._sink}/shapes/{last.number + 1:020d}-{uuid.uuid4().hex}.json"
            self._store.create(file, [codec.dump(shapes)])
        names = dict.fromkeys([*refills, *((reload.track, reload.table) for reload in reloads.values())])
        reload = tuple(Reload(*name) for name in names if name not in shapes.held)
        plan = Plan(last.number + 1, last.end, last.end | ends, reload, file)
        self._store.create(self._name(plan.number, "json"), [codec.dump(plan)])
        # A rival may have won the name, or have gone so far that the name was free again.
        due, _ = self.last()
        if due == plan:
            self.reloads.remove(reloads)
        return due

    def finish(
        self,
        number: int,
        substituted: Mapping[TableId, int] | None = None,
        replaced: Collection[TableId] = (),
    ) -> None:
        totals = self._substituted(number - 1)
        for table in replaced:
            del totals[table]
        totals += Counter(substituted)
        self._store.create(self._name(number, "done"), [codec.dump(_Done(tuple(totals.items())))])
        for folder in (self._folder, f"sinks/{self._sink}/shapes"):
            for name in self._store.names(folder)[: -2 * _KEPT]:
                self._store.delete(f"{folder}/{name}")

    def has_written(self, cut: Mapping[str, int]) -> bool:
        """Whether the sink has every change through `cut`, and owes no reload."""
        owed = self.reloads.pending()  # read first: a reload is in a plan before it leaves the inbox
        plan, done = self.last()
        if owed or (plan.reload and not done):
            return False
        written = plan.end if done else plan.start
        return not any(
            any(footer.delivered())
            for name, through in cut.items()
            for footer in Track(self._journal, name).footers(written.get(name, 0), through)
        )

    def await_written(self, cut: Mapping[str, int], wait: Callable[[], object]) -> None:
        """Wait for a running sink to have `cut`. Until it is ready, it may not yet know what it owes."""
        lease = self.lease()
        while not ((holder := lease.holder()) and holder.ready and self.has_written(cut)):
            wait()
            lease.check_patience()

    def _substituted(self, number: int) -> Counter[TableId]:
        return Counter(
            dict((codec.load(_Done, self._store, self._name(number, "done")) or _Done()).substituted)
        )

    def _extend(self, name: str, start: int, firsts: list[tuple[str, Piece]]) -> int:
        """Where the next plan should end in a track. Pieces that begin a table or schema join `firsts`."""
        track = Track(self._journal, name)
        end = self._quiet[name] = max(start, self._quiet.get(name, 0))
        size = 0
        for footer in track.footers(end, track.head(end)):
            pieces = list(footer.delivered())
            if not pieces and end == self._quiet[name]:
                self._quiet[name] = footer.sequence
            end = footer.sequence
            firsts += [(name, p) for p in pieces if p.previous or p.first]
            size += sum(piece.size for piece in pieces)
            if size >= _MOST_BYTES or end - self._quiet[name] >= _MOST_SEGMENTS:
                break
        return end

    def _name(self, number: int, kind: str) -> str:
        return f"{self._folder}/{number:020d}.{kind}"


def shapes_of(journal: Journal, plan: Plan) -> Shapes:
    return _read_shapes(journal.store, plan.shapes) if plan.shapes else Shapes()


@lru_cache(maxsize=32)
def _read_shapes(store: Store, name: str) -> Shapes:
    if (shapes := codec.load(Shapes, store, name)) is None:
        raise codec.damaged(store, name, "it is missing")
    return shapes
