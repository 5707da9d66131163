"""What has happened since last asked. Tasks talk only through the journal, so this is how they are heard."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence

from tailrace.capture.feed import Feed
from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.journal.records import TableState
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.observe.status import remedy, sink_tables
from tailrace.reconcile.attempt import Attempt
from tailrace.reconcile.mender import setbacks, wants_repair

_NAMED = 8  # with more tables than this in one piece of news, the rest are counted


class News:
    def __init__(self, journal: Journal, feeds: Sequence[Feed], sinks: Sequence[SinkSpec]) -> None:
        self._states = {feed: feed.track.state() for feed in feeds}
        self._leases = {f"Capture of {feed.track.name}": feed.lease("capture") for feed in feeds}
        self._leases |= {f"A check of {feed.track.name}": feed.lease("patrol") for feed in feeds}
        self._plans = {sink.name: Plans(journal, sink.name) for sink in sinks}
        self._leases |= {f"Sink {name}": plans.lease() for name, plans in self._plans.items()}
        self._holds: set[str] = set()
        self._stale: set[TableId] = set()  # said once, for it may come and go all day
        self._errors: dict[str, str] = {}

    def lines(self) -> Iterator[str]:
        errors: dict[str, str] = {}
        for feed, state in self._states.items():
            for footer in feed.track.footers(state.sequence, feed.track.head(state.sequence)):
                yield from footer.notices
                events: dict[str, list[str]] = {}
                for table in footer.tables:
                    if event := _event(feed, state.tables.get(table.table), table):
                        events.setdefault(event, []).append(str(table.table))
                    if table.stale and table.status == "live" and table.table not in self._stale:
                        self._stale.add(table.table)
                        event = f"stale: {table.stale}. {remedy(feed, table, None)}"
                        events.setdefault(event, []).append(str(table.table))
                for event, names in events.items():
                    more = f" and {len(names) - _NAMED} more" if len(names) > _NAMED else ""
                    yield f"{', '.join(names[:_NAMED])}{more}: {event}"
                state.apply(footer)
            if (holder := feed.lease("repair").holder()) and holder.ready:
                errors |= {f"Reading {table}": s.error for table, s in setbacks(feed.track).items()}
        holds = set(sink_holds(self._plans))
        yield from sorted(holds - self._holds)
        self._holds = holds
        for subject, lease in self._leases.items():
            if (holder := lease.holder()) and holder.error:
                errors[subject] = holder.error
            elif holder and subject in self._errors:
                yield f"{subject} has recovered."
        for subject, error in errors.items():
            if self._errors.get(subject) != error:
                yield f"{subject} failed, and will be tried again: {error}"
        self._errors = errors

    def progress(self) -> tuple[int, int, int]:
        """How many tables are being read, and estimates of their rows read and of all their rows."""
        known = [
            Attempt.to_repair(feed.track, table).progress()
            for feed, state in self._states.items()
            for table in state.tables.values()
            if wants_repair(feed, table)
        ]
        shares = [share for share in known if share]
        return len(shares), sum(done for done, _ in shares), sum(total for _, total in shares)


def sink_holds(sinks: Mapping[str, Plans]) -> Iterator[str]:
    for name, plans in sinks.items():
        for table in sink_tables(plans):
            if table.cause:
                yield f"{table.name} is held in sink {name}: {table.cause}. {table.remedy}"


def _event(feed: Feed, old: TableState | None, new: TableState) -> str:
    was = old.status if old else ""
    if new.status == "doubted" or (was, old and old.cause) == (new.status, new.cause):
        return "its columns changed." if old and old.schema != new.schema else ""
    if new.status == "live":
        return {"snapshot": "read, and live.", "repair": "repaired, and live.", "doubted": ""}.get(
            was, "live."
        )
    if new.status == "gone":
        return f"no longer followed: {new.cause.rstrip('.')}. Destinations keep its rows."
    if new.status == "snapshot":
        return "" if was == "snapshot" else "waiting for a snapshot."
    return f"held: {new.cause.rstrip('.')}. {remedy(feed, new, None)}"
