"""Several of a lake's tables at one cut: that of the last plan that its sink has written in full."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark.sql import DataFrame, SparkSession

from tailrace.config import DEFAULT_JOURNAL, Config
from tailrace.journal import Journal
from tailrace.journal.moments import lacks_changes
from tailrace.journal.planner import Plan, shapes_of
from tailrace.journal.plans import Plans
from tailrace.journal.select import hint
from tailrace.journal.shapes import Name
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.routes import destination
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.model.versions import Pinned, VersionedSink
from tailrace.pipeline.frames import spark_type
from tailrace.pipeline.jobs import Spark, Threads
from tailrace.pipeline.rows import BATCH_ROWS
from tailrace.pipeline.shaping.twig import shaped_of
from tailrace.plugins import is_stream, open_sink
from tailrace.reconcile.cluster import Task
from tailrace.views.cuts import share_a_cut

_TRIES = 3


@dataclass(frozen=True)
class LakeTable:
    """One version of a table in a lake."""

    frame: DataFrame
    version: int  # Delta's version, or Iceberg's snapshot id
    location: str  # its folder or URL, or its name in an Iceberg catalog


def read_lake(
    spark: SparkSession,
    tables: Sequence[str],
    *,
    journal: str | os.PathLike[str] = DEFAULT_JOURNAL,
    sink: str | None = None,
) -> dict[str, LakeTable]:
    """Tables of a Delta or Iceberg sink, by the names given, with the same source transactions in all.

    `sink` is needed if the pipeline has several lakes. The pipeline may be running.
    """
    if isinstance(tables, str):
        raise ConfigError("read_lake takes a list of tables", f"Write [{tables!r}].")
    opened = Journal.open(os.fspath(journal))
    spec, lake = _lake(opened, sink)
    return {
        name: LakeTable(_frame(spark, pinned), pinned.version, lake.locate(table))
        for name, (table, pinned) in _pin(opened, spec, lake, tables).items()
    }


def _lake(journal: Journal, name: str | None) -> tuple[SinkSpec, VersionedSink]:
    stored = journal.config()
    specs = Config.from_json(stored).owned_by(journal.id).sinks if stored else ()
    sinks = [(s, open_sink(s)) for s in specs if name in (None, s.name) and not is_stream(s.url)]
    lakes = [(spec, sink) for spec, sink in sinks if isinstance(sink, VersionedSink)]
    if len(lakes) > 1:
        names = " or ".join(repr(spec.name) for spec, _ in lakes)
        raise ConfigError("The pipeline has more than one lake", f"Add sink={names}.")
    if not lakes:
        raise ConfigError(
            f"The pipeline has no delta: or iceberg: sink{f' named {name!r}' if name else ''}",
            f"The sinks of its last run: {', '.join(spec.name for spec in specs) or 'none'}.",
        )
    return lakes[0]


def _pin(
    journal: Journal, spec: SinkSpec, lake: VersionedSink, names: Sequence[str]
) -> dict[str, tuple[TableId, Pinned]]:
    plans, number = Plans(journal, spec.name), -1
    failure: TailraceError = Unavailable(f"Sink {spec.name} has written no batch yet", "Let it run first.")
    for _ in range(_TRIES):  # a busy sink may expire a version under us
        last, done = plans.last()
        plan = last if done else plans.get(last.number - 1)
        if plan is None or plan.number in (0, number):
            break
        number, cut = plan.number, _Cut(journal, spec.name, plan)
        tables = {name: cut.find(name) for name in names}
        cut.check_views(tables.values())
        found = Threads().map("", [Task(partial(cut.pin, lake, table)) for table in tables.values()])
        if not (errors := [each for each in found if isinstance(each, TailraceError)]):
            return {name: (tables[name], pinned) for name, pinned in zip(tables, found, strict=True)}
        failure = errors[0]
    raise failure


class _Cut:
    """What a sink's tables should be after a plan."""

    def __init__(self, journal: Journal, sink: str, plan: Plan) -> None:
        journal = journal.on(plan.branch)
        self._journal, self._sink, self._plan, self._shapes = journal, sink, plan, shapes_of(journal, plan)
        states = {track: Track(journal, track).state(end) for track, end in plan.end.items()}
        self._in_trunk = {track: Track(journal, track).through(state) for track, state in states.items()}
        self._states = {
            (track, t): s for track in states for t, s in states[track].tables.items() if s.delivered
        }
        self._sources: dict[TableId, list[Name]] = {merge.table: [] for merge in self._shapes.merges}
        for name in self._states:
            to = destination(self._shapes.policy.routes, *name)
            if to.tenancy or name not in self._shapes.refused:
                self._sources.setdefault(to.table, []).append(name)

    def find(self, name: str) -> TableId:
        tables = sorted(self._sources)
        found = [t for t in tables if name in (str(t), f"{t.namespace}.{t.name}")]
        found = found or [table for table in tables if table.name == name]
        if not found:
            raise ConfigError(f"Sink {self._sink} has written no table '{name}'", hint(name, tables))
        if len(found) > 1:
            names = ", ".join(map(str, found[:5]))
            raise ConfigError(f"'{name}' names more than one table: {names}", "Give one table's full name.")
        return found[0]

    def check_views(self, tables: Iterable[TableId]) -> None:
        names = [name for table in tables for name in self._sources[table]]
        if not share_a_cut(self._journal.on(""), self._in_trunk, names):
            raise Unavailable(
                f"In batch {self._plan.number} of sink {self._sink}, a view is not at the other tables' cut",
                "Read views apart from captured tables, or once the sink is up to date.",
            )

    def pin(self, lake: VersionedSink, table: TableId) -> Pinned:
        merged = next((each for each in self._plan.merged if each.table == table), None)
        present = [name for name in self._sources[table] if self._states[name].status != "gone"]
        if not (present or merged):
            raise TailraceError(f"{table} is no longer followed, so it is not at the cut", "Leave it out.")
        for name in present:
            self._check_keeps_up(name)
        end = merged.end if merged else self._states[present[0]].next_number
        pinned = lake.copy_after(table, self._plan.number)
        if pinned is None or pinned.copy.end not in (end, -1):
            raise Unavailable(
                f"{lake.locate(table)} has no version with batch {self._plan.number} of sink {self._sink}",
                "If it was deleted or put back, start the pipeline, which fills it again.",
            )
        return pinned

    def _check_keeps_up(self, name: Name) -> None:
        state, track = self._states[name], Track(self._journal, name[0])
        cause = self._shapes.held.get(name) or shaped_of(track, state).held
        if cause or lacks_changes(track, state, self._plan.end[name[0]]):
            raise TailraceError(
                f"{state.table} is behind the other tables: {cause or state.cause or 'it is paused'}",
                "See 'tailrace status', or leave it out.",
            )


def _frame(spark: SparkSession, pinned: Pinned) -> DataFrame:
    makers = [partial(_batches, reader) for reader in pinned.copy.readers or [partial(iter, ())]]
    return Spark(spark, len(makers)).frame(makers, spark_type(pinned.copy.schema))


def _batches(reader: Callable[[], Iterator[pa.Table]]) -> Iterator[pa.RecordBatch]:
    return (batch for rows in reader() for batch in rows.to_batches(BATCH_ROWS))
