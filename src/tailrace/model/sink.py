"""The protocol of a sink. `tests/sinks/contract.py` checks every implementation against it.

A table's batch arrives in parts that follow one another in log order, so no shuffle is needed:

    stage each part, in parallel  ->  run the tasks from `divide`, in parallel  ->  commit

Any call may run on any executor, twice, or beside a rival that is writing the same plan. Only `commit`
changes what readers see. Everything passed or returned is pickled, and holds neither rows nor secrets.
`Unavailable` makes the pipeline start the batch again from `stage`.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol, runtime_checkable

import pyarrow as pa

from tailrace.model.errors import TailraceError
from tailrace.model.schema import Schema, TableId
from tailrace.model.source import Finding
from tailrace.model.transforms import Term


@dataclass(frozen=True, slots=True)
class TableBatch:
    """One table's share of a plan. A commit stores `plan` and `end` with the rows."""

    table: TableId
    schema: Schema  # as of the batch's end. Columns match by id, and old rows have NULL in new ones
    plan: int  # from 1. If the table has this plan or a later one, the batch is done: write nothing
    start: int  # the table's first change number in the batch: the `end` that it must have now, 0 if new
    end: int
    replace: bool = False  # discard the table's rows first, whatever its `end` and its schema
    # In a merged table: first discard the rows whose leading columns, which are text, have these values.
    purge: tuple[tuple[str, ...], ...] = ()
    # By the running configuration, so that a change cures a plan that fails on it. A table that is laid out
    # otherwise needs a reload. A sink that cannot partition refuses `policy.transforms` when it is made.
    partition_by: tuple[Term, ...] = ()


@dataclass(frozen=True, slots=True)
class Staged:
    batch: TableBatch
    parts: Sequence[Any]  # from `stage`, in order. There is at least one, which may have had no changes
    results: Sequence[Any] = ()  # from the tasks of `divide`, in order


@dataclass(frozen=True, slots=True)
class Copy:
    """One committed version of a destination table."""

    schema: Schema  # of the batch that it last took
    end: int
    # Together they give all rows of that version, with the columns of `schema` in order, name and type.
    readers: Sequence[Callable[[], Iterator[pa.Table]]]
    mislaid: bool = False  # it is not partitioned as the sink's policy says


class NeedsReload(TailraceError):
    """The table cannot take the batch as a delta: it is missing, out of step, or needs rewriting.

    The pipeline answers with the same plan as a `replace`, filled from the journal.
    """

    def __init__(self, cause: str, remedy: str = "", table: TableId | None = None) -> None:
        super().__init__(cause, remedy)
        self.table = table  # needed from a commit of several tables


class Sink(Protocol):
    """Made from a `SinkSpec` by the `tailrace.sinks` entry point named like the URL's scheme.

    Making one does no I/O, and raises `ConfigError` for a URL or option that it does not know.
    """

    # True: `commit` gets all tables of a plan at once. False: it gets one at a time, in parallel.
    atomic: bool

    def check(self) -> Sequence[Finding]:
        """What would stop a write."""

    def locate(self, table: TableId) -> str:
        """Where the table goes, without I/O. Two tables with one answer are refused."""

    def stage(self, batch: TableBatch, changes: Iterable[pa.Table], distinct: bool) -> Any:
        """Write one part where readers do not look. A part holds about 100 MB of images.

        `changes` are of `batch_schema(batch.schema)`. Positive images are complete; negative ones have at
        least their identity columns. `distinct` promises only positive images, whose keys are in no
        earlier part, nor in the table once `replace` and `purge` are applied, nor twice in this part.
        """

    def divide(self, staged: Staged) -> Sequence[Callable[[], Any]]:
        """Further work, such as finding the rows that the parts supersede, as tasks of a second or more."""

    def commit(self, staged: Sequence[Staged]) -> None:
        """Make each batch visible at once, on the condition that no one has written its plan."""

    def copy(self, table: TableId) -> Copy | None:
        """The table as it really is now, for `verify`. None if it does not exist."""

    def as_stored(self, rows: pa.Table, schema: Schema) -> pa.Table:
        """`rows` as `copy` would give them back: changed only where the destination cannot hold a value."""


@runtime_checkable
class SessionSink(Protocol):
    """A sink that writes through Spark. Only `stage` and a copy's readers run on executors.

    The driver calls the rest, `commit` from several threads at once, and always after `attach`.
    `check` is also called without it, before Spark has started.
    """

    def attach(self, cluster: Any) -> None:
        """Gives it the `pipeline.jobs.Spark` to work with."""


@runtime_checkable
class PacedSink(Protocol):
    """A sink whose destination has quotas."""

    every: float  # the least number of seconds between batches, in place of its spec's
