"""What has happened since last asked. Tasks talk only through the journal, so this is how they are heard."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Mapping, Sequence

from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import DIRECTOR
from tailrace.journal.board import Board, States
from tailrace.journal.lease import Lease
from tailrace.journal.plans import Plans
from tailrace.journal.records import TableState
from tailrace.journal.setbacks import MENDER, setbacks
from tailrace.journal.signals import Signals
from tailrace.journal.track import Track
from tailrace.journal.usage import COMPACTOR, usage
from tailrace.model.names import some
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.model.views import TRACK
from tailrace.observe.sinks import held_in_sink
from tailrace.observe.status import remedy
from tailrace.reconcile.attempt import Attempt
from tailrace.reconcile.patrol import PATROL

_NAMED = 8  # with more tables than this in one piece of news, the rest are counted
_MEASURED = 50  # tables whose progress is looked up, each at the cost of a few reads


class Worry(str):
    """A line that tells of something wrong."""


class News:
    def __init__(self, fleet: Fleet, sinks: Callable[[], Sequence[SinkSpec]] = tuple) -> None:
        self._fleet, self._sinks, self._store = fleet, sinks, fleet.journal.store
        self._states = States(fleet.journal)
        self._plans: dict[str, Plans] = {}
        self._holds: set[str] = set()
        self._stale: set[tuple[str, TableId]] = set()  # said once, for it may come and go all day
        self._errors: dict[str, str] = {}
        self._pressure: object = None
        self._closed = set(Signals(self._store).closed())

    @property
    def interval(self) -> float:
        """How many seconds to leave between calls."""
        return max(0.5, 8 * self._store.tick)

    def lines(self) -> Iterator[str]:
        self._plans = {
            s.name: self._plans.get(s.name) or Plans(self._fleet.journal, s.name) for s in self._sinks()
        }
        yield from self._of_tables()
        holds = set(sink_holds(self._plans))
        yield from map(Worry, sorted(holds - self._holds))
        self._holds = holds
        yield from self._of_failures()
        use = usage(self._store)
        if use.is_pressed and (use.paused, use.hindrances) != self._pressure:
            yield Worry(f"Warning: {use}")
        self._pressure = (use.paused, use.hindrances) if use.is_pressed else None
        signals = Signals(self._store)
        closed, self._closed = self._closed, set(signals.closed())
        yield from (str(outcome) for id in sorted(self._closed - closed) if (outcome := signals.outcome(id)))

    def progress(self) -> tuple[int, int, int]:
        """How many tables are to be read, and estimates of their rows read and of all their rows."""
        feeds = self._fleet.feeds()
        owed = [
            (feeds[name].track, state.tables[table])
            for name, state in self._states.of.items()
            for table in (state.unsettled if name in feeds else ())
            if feeds[name].wants_repair(state.tables[table])
        ]
        if len(owed) > _MEASURED:
            return len(owed), 0, 0
        shares = [share for track, table in owed if (share := Attempt.to_repair(track, table).progress())]
        return len(shares), sum(done for done, _ in shares), sum(total for _, total in shares)

    def _of_tables(self) -> Iterator[str]:
        events: dict[str, list[TableId]] = {}
        for name, footer in self._states.footers():
            yield from map(Worry, footer.notices)
            feed, before = self._fleet.feeds().get(name), self._states.of[name].tables
            for table in footer.tables:
                if event := _event(feed, before.get(table.table), table):
                    events.setdefault(event, []).append(table.table)
                if feed and table.stale and table.status == "live" and (name, table.table) not in self._stale:
                    self._stale.add((name, table.table))
                    events.setdefault(f"stale: {table.stale}. {remedy(feed, table)}", []).append(table.table)
        for event, tables in events.items():
            line = f"{some(tables, _NAMED)}: {event}"
            yield Worry(line) if event.startswith(("held: ", "stale: ")) else line

    def _of_failures(self) -> Iterator[str]:
        """Each subject that is at work has an error or, if all is well, an empty one."""
        now = {f"Capture of {name}": report.error for name, report in Board.of(self._store).reports().items()}
        for duty, subject in (DIRECTOR, "Finding the databases of"), (PATROL, "A check of"):
            if holder := Lease(self._store, duty).holder():
                now |= {known: "" for known in self._errors if known.startswith(subject)}
                now |= {f"{subject} {name}": report.error for name, report in holder.reports.items()}
        now |= {
            f"Sink {name}": h.error for name, plans in self._plans.items() if (h := plans.lease().holder())
        }
        if holder := Lease(self._store, COMPACTOR).holder():
            now["Compaction"] = holder.error
        if TRACK in self._states.of and (holder := Lease(self._store, TRACK).holder()):
            now["A view"] = holder.error
        held = [
            Track(self._fleet.journal, name) for name, state in self._states.of.items() if state.unsettled
        ]
        if held and (holder := Lease(self._store, MENDER).holder()) and holder.ready:
            now |= {f"Reading {t}": s.error for track in held[:_MEASURED] for t, s in setbacks(track).items()}
        for subject, error in now.items():
            if error and self._errors.get(subject) != error:
                yield Worry(f"{subject} failed, and will be tried again: {error}")
            elif not error and subject in self._errors:
                yield f"{subject} has recovered."
        self._errors = {subject: error for subject, error in now.items() if error}


def sink_holds(sinks: Mapping[str, Plans]) -> Iterator[str]:
    for name, plans in sinks.items():
        for table, (cause, cure) in held_in_sink(plans).items():
            yield f"{table} is held in sink {name}: {cause}. {cure}"


def _event(feed: Feed | None, old: TableState | None, new: TableState) -> str:
    was = old.status if old else ""
    if new.status != "gone" and bool(new.paused) != bool(old and old.paused):
        return "paused." if new.paused else "resumed."
    if new.status == "doubted" or (was, old and old.cause) == (new.status, new.cause):
        return "its columns changed." if old and old.schema != new.schema else ""
    if new.status == "live":
        return {"snapshot": "read, and live.", "repair": "repaired, and live.", "doubted": ""}.get(
            was, "live."
        )
    if new.status == "gone":
        return f"no longer followed: {new.cause.rstrip('.')}."
    if new.status == "snapshot":
        return "" if was == "snapshot" else "waiting for a snapshot."
    return f"held: {new.cause.rstrip('.')}. {remedy(feed, new) if feed else ''}"
