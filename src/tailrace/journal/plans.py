"""A sink's plans. A batch is fixed before it is written, so every retry and rival writes the same one."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.journal import codec
from tailrace.journal.lease import Lease
from tailrace.journal.requests import Inbox
from tailrace.journal.root import Journal
from tailrace.journal.track import Track
from tailrace.model.schema import TableId

Cut = dict[str, int]  # a segment of each track, by name

_KEPT = 64
_MOST_BYTES = 2 << 30
_MOST_SEGMENTS = 5000


@dataclass(frozen=True, slots=True)
class Reload:
    """Replace a table of the sink with its content in the journal."""

    track: str
    table: TableId


@dataclass(frozen=True, slots=True)
class Plan:
    """The changes after the cut `start`, through the cut `end`."""

    number: int = 0
    start: Cut = field(default_factory=dict)
    end: Cut = field(default_factory=dict)
    reload: tuple[Reload, ...] = ()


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

    def due(self, tracks: Sequence[str]) -> Plan:
        """The plan to write now: the last if it is not done, else a new one. With nothing new, the last."""
        last, done = self.last()
        if not done:
            return last
        reloads = self.reloads.pending()
        ends = {name: self._extend(name, last.end.get(name, 0)) for name in tracks}
        if not reloads and all(end == self._quiet[name] for name, end in ends.items()):
            return last
        for name in tracks:  # a segment is seen just before it is durable, and a plan must not outlive one
            self._store.sync(Track(self._journal, name).path("segments"))
        plan = Plan(last.number + 1, last.end, last.end | ends, tuple(dict.fromkeys(reloads.values())))
        self._store.create(self._name(plan.number, "json"), [codec.dump(plan)])
        # A rival may have won the name, or have gone so far that the name was free again.
        due, _ = self.last()
        if due == plan:
            self.reloads.remove(reloads)
        return due

    def finish(self, number: int) -> None:
        self._store.create(self._name(number, "done"), [])
        for name in self._store.names(self._folder)[: -2 * _KEPT]:
            self._store.delete(f"{self._folder}/{name}")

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

    def _extend(self, name: str, start: int) -> int:
        """Where the next plan should end in a track."""
        track = Track(self._journal, name)
        end = self._quiet[name] = max(start, self._quiet.get(name, 0))
        size = 0
        for footer in track.footers(end, track.head(end)):
            pieces = list(footer.delivered())
            if not pieces and end == self._quiet[name]:
                self._quiet[name] = footer.sequence
            end = footer.sequence
            size += sum(piece.size for piece in pieces)
            if size >= _MOST_BYTES or end - self._quiet[name] >= _MOST_SEGMENTS:
                break
        return end

    def _name(self, number: int, kind: str) -> str:
        return f"{self._folder}/{number:020d}.{kind}"
