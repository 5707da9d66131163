"""A pipeline's state, read from its journal alone."""

from __future__ import annotations

import time
from collections.abc import Sequence
from dataclasses import dataclass

from tailrace.capture.feed import Feed
from tailrace.journal import Journal
from tailrace.journal.lease import Holder
from tailrace.journal.plans import Plans
from tailrace.journal.records import NUMBERS_PER_IMAGE, State, TableState
from tailrace.model.spec import SinkSpec
from tailrace.reconcile.attempt import Attempt
from tailrace.reconcile.mender import Setback, setbacks, wants_repair
from tailrace.reconcile.patrol import mends_stale


@dataclass(frozen=True, slots=True)
class TableStatus:
    name: str
    state: str  # live, snapshot, repair, doubted or gone
    cause: str
    remedy: str
    read: float | None  # the share of the table that its snapshot or repair has read
    images: int
    substituted: int
    stale: str  # why rows may have changed unlogged


@dataclass(frozen=True, slots=True)
class PartitionStatus:
    name: str
    running: bool
    error: str
    lag: float | None
    segment: int
    age: float | None  # seconds since the last segment
    tables: Sequence[TableStatus]


@dataclass(frozen=True, slots=True)
class SinkTableStatus:
    name: str
    cause: str  # why the sink holds it, if it does
    remedy: str
    substituted: int


@dataclass(frozen=True, slots=True)
class SinkStatus:
    name: str
    url: str
    running: bool
    error: str
    plan: int
    behind: int  # images
    tables: Sequence[SinkTableStatus]  # only those of which there is something to say


@dataclass(frozen=True, slots=True)
class Status:
    journal: str
    partitions: Sequence[PartitionStatus]
    sinks: Sequence[SinkStatus]

    @property
    def healthy(self) -> bool:
        held = any(t.state not in ("live", "gone") for p in self.partitions for t in p.tables)
        held = held or any(table.cause for sink in self.sinks for table in sink.tables)
        return not (held or any(p.error for p in self.partitions) or any(s.error for s in self.sinks))


def status(journal: Journal, feeds: Sequence[Feed], sinks: Sequence[SinkSpec]) -> Status:
    written = {sink.name: Plans(journal, sink.name).written() for sink in sinks}  # first, so it is not ahead
    states = {feed: feed.track.state() for feed in feeds}
    of_sinks = []
    for sink in sinks:
        plans = Plans(journal, sink.name)
        holder = plans.lease().holder()
        behind = sum(
            _images(state) - _images(feed.track.state(written[sink.name].get(feed.track.name, 0)))
            for feed, state in states.items()
        )
        number, tables = plans.last()[0].number, sink_tables(plans)
        of_sinks.append(SinkStatus(sink.name, sink.url, bool(holder), _error(holder), number, behind, tables))
    return Status(
        str(journal.store.root), [_partition(feed, state) for feed, state in states.items()], of_sinks
    )


def sink_tables(plans: Plans) -> list[SinkTableStatus]:
    held, substituted = {table: cause for (_, table), cause in plans.held().items()}, plans.substituted()
    return [
        SinkTableStatus(
            str(table),
            held.get(table, ""),
            f"To accept that: tailrace resume {table}" if table in held else "",
            substituted[table],
        )
        for table in sorted({*held, *substituted})
    ]


def remedy(feed: Feed, table: TableState, setback: Setback | None) -> str:
    if table.status == "live" and table.stale:
        return (
            "It will be compared with its source."
            if mends_stale(feed)
            else f"Run: tailrace repair {table.table}"
        )
    if not table.held:
        return ""
    if table.status == "doubted":
        return "It goes on by itself once capture has read further."
    if not wants_repair(feed, table):
        rule = "snapshot: never" if feed.source.snapshot == "never" else "approval: required"
        return f"Under '{rule}' it is read only if you ask: tailrace repair {table.table}"
    if setback:
        return f"The last try failed: {setback.error}"
    return "It is being read." if feed.lease("repair").holder() else "'tailrace run' will read it."


def _partition(feed: Feed, state: State) -> PartitionStatus:
    holder, failures = feed.lease("capture").holder(), setbacks(feed.track)
    tables = []
    for name, table in sorted(state.tables.items()):
        progress = Attempt.to_repair(feed.track, table).progress() if table.held else None
        tables.append(
            TableStatus(
                str(name),
                table.status,
                table.cause,
                remedy(feed, table, failures.get(name)),
                progress[0] / max(1, progress[1]) if progress else None,
                table.next_number // NUMBERS_PER_IMAGE,
                table.substituted,
                table.stale if table.status == "live" else "",
            )
        )
    age = time.time() - state.time if state.sequence else None
    lag = holder.lag if holder else None
    error = _error(holder) or _error(feed.lease("patrol").holder())
    return PartitionStatus(feed.track.name, bool(holder), error, lag, state.sequence, age, tables)


def _images(state: State) -> int:
    return sum(table.next_number for table in state.tables.values()) // NUMBERS_PER_IMAGE


def _error(holder: Holder | None) -> str:
    return holder.error if holder else ""
