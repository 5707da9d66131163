"""Writing one plan to a sink: stage its parts, run the sink's further tasks, commit."""

from __future__ import annotations

import pickle
from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from pyspark.sql import DataFrame

from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.model.changes import as_rows
from tailrace.model.errors import TailraceError
from tailrace.model.fold import encoded
from tailrace.model.schema import Schema, TableId
from tailrace.model.sink import NeedsReload, SessionSink, Sink, Staged
from tailrace.model.spec import SinkSpec
from tailrace.pipeline import freight, parts
from tailrace.pipeline.batches import Header, reload_parts
from tailrace.pipeline.jobs import Spark, Threads, guarded, raise_any, result
from tailrace.plugins import open_sink
from tailrace.reconcile.cluster import Runner, Task, map_tables, pack


class Committed:
    """What staging gives for a table that its task went on to commit."""


def shared_sink(spec: SinkSpec) -> Sink:
    """One object for each process, since Spark reuses its workers and sinks keep caches."""
    return _unpickled_sink(pickle.dumps(spec))


@lru_cache(maxsize=32)
def _unpickled_sink(spec: bytes) -> Sink:
    return open_sink(pickle.loads(spec))


def runner_for(spark: Spark, spec: SinkSpec) -> Runner:
    """Where tasks that commit to `shared_sink`, or look at it, must run."""
    if isinstance(sink := shared_sink(spec), SessionSink):
        sink.attach(spark)
        return Threads()
    return spark


class PlanWriter:
    def __init__(self, spark: Spark, journal: Journal, spec: SinkSpec) -> None:
        self._spark = spark
        self._journal = journal
        self._spec = spec
        self._sink = open_sink(spec)
        self._committer = runner_for(spark, spec)
        self._label = f"write {spec.name}"
        self._headers: dict[TableId, Header] = {}
        self._ready: dict[TableId, Staged] = {}
        self._failed: dict[TableId, TailraceError] = {}
        self._substituted = Counter[TableId]()

    def write(self, changes: DataFrame) -> None:
        self._stage(changes)
        if not self._headers:
            return
        plans = Plans(self._journal, self._spec.name)
        number = next(iter(self._headers.values())).batch.plan
        self._commit()
        while self._failed:
            reloads = self._reloads()
            if (plan := plans.get(number)) is None:  # long since done by a rival
                return
            packs = pack(
                reload_parts(self._journal, plan, reloads), lambda p: p.size, self._spark.parallelism
            )
            self._stage(
                self._spark.frame([partial(parts.to_rows, self._journal, p) for p in packs], freight.ROWS)
            )
            self._commit()
        plans.finish(number, self._substituted, [t for t, h in self._headers.items() if h.batch.replace])

    def _stage(self, changes: DataFrame) -> None:
        outcomes = self._spark.collect(
            self._label,
            changes.mapInArrow(self._spark.equipped(partial(_stage, self._spec)), "result binary"),
        )
        staged: dict[TableId, list[Any]] = {}
        for header, outcome, substituted in sorted(outcomes, key=lambda found: found[0].index):
            table = header.batch.table
            self._substituted[table] = substituted + (self._substituted[table] if header.index else 0)
            self._headers[table] = header
            if isinstance(outcome, TailraceError):
                self._failed.setdefault(table, outcome)
            elif not isinstance(outcome, Committed):
                staged.setdefault(table, []).append(outcome)
        tasks = {}
        for table in staged.keys() - self._failed.keys():
            try:
                divided = self._sink.divide(Staged(self._headers[table].batch, staged[table]))
                tasks[table] = [Task(run, Task.ALONE) for run in divided]
            except TailraceError as error:
                self._failed[table] = error
        for table, results in map_tables(self._spark, self._label, tasks, self._failed).items():
            self._ready[table] = Staged(self._headers[table].batch, staged[table], results)

    def _commit(self) -> None:
        if not self._sink.atomic:
            tasks = {table: [Task(partial(_commit, self._spec, [one]))] for table, one in self._ready.items()}
            map_tables(self._committer, self._label, tasks, self._failed)
            self._ready.clear()
        elif not self._failed:
            everything = [self._ready[table] for table in sorted(self._ready)]
            (error,) = self._spark.map(self._label, [Task(partial(_commit, self._spec, everything))])
            if isinstance(error, NeedsReload) and error.table is not None:
                self._failed[error.table] = error
            else:
                raise_any([error])

    def _reloads(self) -> list[Header]:
        """Take the failures that filling the table from the journal will cure, and raise any other."""
        for table, error in self._failed.items():
            if not isinstance(error, NeedsReload) or self._headers[table].batch.replace:
                raise error
        reloads = [self._headers[table] for table in self._failed]
        self._failed.clear()
        return reloads


def _stage(spec: SinkSpec, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for header, changes in parts.from_rows(batches):
        if terms := spec.policy.partitioning(header.batch.table):
            header = replace(header, batch=replace(header.batch, partition_by=terms))
        counts: list[int] = []
        outcome = guarded(_stage_part, spec, header, _counted(spec, header.batch.schema, changes, counts))
        yield result((header, outcome, sum(counts)))


def _counted(
    spec: SinkSpec, schema: Schema, changes: Iterable[pa.Table], counts: list[int]
) -> Iterator[pa.Table]:
    """Passes `changes` on, and notes how many of their new values the sink cannot hold as they are."""
    for images in changes:
        rows = as_rows(images, schema)
        if (stored := shared_sink(spec).as_stored(rows, schema)) is not rows:
            for i in range(rows.num_columns):
                if not rows.column(i).equals(stored.column(i)):
                    differs = pc.not_equal(encoded(rows.select([i])), encoded(stored.select([i])))
                    counts.append(pc.sum(pc.and_(differs, pc.greater(images["op"], 0))).as_py() or 0)
        yield images


def _stage_part(spec: SinkSpec, header: Header, changes: Iterable[pa.Table]) -> Any:
    sink = shared_sink(spec)
    part = sink.stage(header.batch, changes, header.distinct)
    if header.count > 1 or sink.atomic or isinstance(sink, SessionSink):
        return part
    # A second job would cost more than a small batch does.
    staged = Staged(header.batch, [part])
    tasks = sink.divide(staged)
    if len(tasks) > 1:
        return part
    sink.commit([replace(staged, results=[run() for run in tasks])])
    return Committed()


def _commit(spec: SinkSpec, staged: Sequence[Staged]) -> None:
    shared_sink(spec).commit(staged)
