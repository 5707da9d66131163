"""Checks that keep a sink from drifting, or from writing one table over another."""

from __future__ import annotations

from collections.abc import Sequence
from functools import partial

from tailrace.journal.plans import Plans, Reload
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.jobs import Spark, raise_any
from tailrace.pipeline.writing import shared_sink
from tailrace.plugins import open_sink
from tailrace.reconcile.cluster import Task


class Destinations:
    def __init__(self, spec: SinkSpec, tracks: Sequence[Track]) -> None:
        self._sink = open_sink(spec)
        self._states = {track: track.state() for track in tracks}
        self._checked = 0

    def check(self) -> None:
        """Refuse two tables that would go to one place."""
        count = sum(len(track.refresh(state).tables) for track, state in self._states.items())
        if count == self._checked:
            return
        owners: dict[str, str] = {}
        for track, state in self._states.items():
            for table in state.tables.values():
                if table.status == "gone" and not table.delivered:
                    continue
                place, name = self._sink.locate(table.table), f"{table.table} of {track.name}"
                if place in owners:
                    raise ConfigError(
                        f"{owners[place]} and {name} would both be written to {place}",
                        "Exclude one of them, and start with a new journal if it was already delivered.",
                    )
                owners[place] = name
        self._checked = count


def audit(spark: Spark, plans: Plans, spec: SinkSpec, tracks: Sequence[Track]) -> None:
    """Reload the tables that were deleted or put back while we were away. A quiet one would never show it."""
    written, held = plans.written(), plans.held()
    for track in tracks:
        owed = [t for t in track.state(written.get(track.name, 0)).tables.values() if t.delivered]
        now = track.state().tables
        tables = [t for t in owed if now[t.table].status != "gone" and (track.name, t.table) not in held]
        ends = spark.map(f"audit {spec.name}", [Task(partial(_end, spec, t.table)) for t in tables])
        raise_any(ends)
        now = track.state().tables
        for table, end in zip(tables, ends, strict=True):
            if end is None or end < table.next_number:
                plans.reloads.send(Reload(track.name, table.table))
            elif end > now[table.table].next_number:
                raise TailraceError(
                    f"{table.table} in sink {spec.name} holds changes that the journal lacks",
                    "If the journal was restored from a backup, delete the sink's tables and start again.",
                )


def _end(spec: SinkSpec, table: TableId) -> int | None:
    copy = shared_sink(spec).copy(table)
    return copy.end if copy else None
