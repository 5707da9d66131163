"""The lake algorithm, for any format.

`stage` writes a part's last rows and notes the keys that it touches. Tasks find the older rows of those keys,
in the table and in earlier parts, and mark them dead or rewrite their files. `commit` names all of it in one
version, on the condition that the table is still the version that the tasks read.
"""

from __future__ import annotations

import json
import logging
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from functools import partial
from itertools import chain
from typing import Any, ClassVar

import pyarrow as pa

from tailrace.buckets import routes
from tailrace.buckets.folders import check_writable
from tailrace.model.changes import as_rows
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.runs import runs
from tailrace.model.schema import Schema, TableId
from tailrace.model.sink import Copy, NeedsReload, Staged, TableBatch
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.model.versions import Pinned
from tailrace.sinks.lake import merge, past
from tailrace.sinks.lake.merge import Outcome, Part
from tailrace.sinks.lake.net import net_of
from tailrace.sinks.lake.options import Options, folder_name
from tailrace.sinks.lake.parquet import FILE_BYTES, read_rows
from tailrace.sinks.lake.partitions import write_rows
from tailrace.sinks.lake.store import is_local, local
from tailrace.sinks.lake.sweep import sweep_if_due
from tailrace.sinks.lake.table import Change, DataFile, Layout, Mark, Table, Version
from tailrace.sinks.lake.touched import Touched

log = logging.getLogger(__name__)
_RELOAD = "It will be written again from the journal."


class LakeSink(ABC):
    atomic = False
    tunnels = True
    scheme: ClassVar[str]

    def __init__(self, spec: SinkSpec) -> None:
        self._options = Options.of(spec, self.scheme)
        self._owner = f"{spec.owner}/{spec.name}"
        self._policy = spec.policy

    @abstractmethod
    def _place(self, table: TableId) -> Table: ...

    def _table(self, table: TableId) -> Table:
        routes.route(self._options.root, self._options.ssh)
        return self._place(table)

    def _routed(self, tasks: Sequence[Callable[[], Any]]) -> Sequence[Callable[[], Any]]:
        root, ssh = self._options.root, self._options.ssh
        return [partial(routes.routed, root, ssh, task) for task in tasks] if ssh else tasks

    def locate(self, table: TableId) -> str:
        return f"{self._options.root}/{folder_name(table.namespace)}/{folder_name(table.name)}"

    def check(self) -> Sequence[Finding]:
        routes.route(self._options.root, self._options.ssh)
        if is_local(self._options.root):
            return check_writable(local(self._options.root))
        # A catalog decides races, and has its own credentials.
        return check_writable(self._options.root) if self._options.catalog is None else []

    def stage(self, batch: TableBatch, changes: Iterable[pa.Table], distinct: bool) -> Part | None:
        version = self._table(batch.table).load()
        layout = self._admit(version, batch)
        if layout is None:
            return None
        schema = batch.schema
        if distinct:
            return Part(layout, write_rows(version, layout, (as_rows(c, schema) for c in changes)), None)
        tables = filter(len, changes)
        if (first := next(tables, None)) is None:
            return Part(layout, [], None)
        net = net_of(chain([first], tables), schema)
        touched = Touched.save(version, layout, net.keys, net.copies) if len(net.keys) else None
        return Part(layout, write_rows(version, layout, net.rows), touched)

    def divide(self, staged: Staged) -> Sequence[Callable[[], Any]]:
        table = self._table(staged.batch.table)
        version = table.load()
        if self._admit_staged(version, staged) is None:
            return []
        tasks = merge.divide(table, version, staged.batch, staged.parts, self._options.copy_on_write)
        return self._routed(tasks)

    def commit(self, staged: Sequence[Staged]) -> None:
        for each in staged:
            self._commit(each)

    def _commit(self, staged: Staged) -> None:
        batch, table = staged.batch, self._table(staged.batch.table)
        version = latest = table.load()
        change = None
        if layout := self._admit_staged(version, staged):
            change = self._change(version, staged, layout)
            version.store.secure([*(f.path for f in change.added), *{m.path for m in change.marked.values()}])
            version.commit(change)
            latest = table.load()
            if self._admit(latest, batch) is not None:
                raise Unavailable(
                    f"The commit to {self.locate(batch.table)} did not land, or lost to another"
                )
        try:
            latest.tidy(self._options.history)
            if change:
                _discard_leftovers(latest, staged)
                sweep_if_due(version, latest, self._options.history)
        except TailraceError as error:  # the batch is in, and the next one tries again
            log.warning("Upkeep of %s failed: %s", batch.table, error)

    def _change(self, version: Version, staged: Staged, layout: Layout) -> Change:
        batch = staged.batch
        outcomes: Sequence[Outcome] = staged.results
        if any(outcome.version != version.id for outcome in outcomes):
            raise Unavailable(f"{self.locate(batch.table)} was changed while a batch was being written")
        rows = 0
        if version.mark and not batch.replace:
            rows = version.mark.rows
            if version.edited() is None and rows != _count_rows(version):
                raise NeedsReload(
                    f"Something else has changed the rows of {batch.table}", _RELOAD, batch.table
                )
        staged_files = [file for part in staged.parts for file in part.files]
        rows += sum(file.rows for file in staged_files) - sum(outcome.rows_gone for outcome in outcomes)
        gone = {path for outcome in outcomes for path in outcome.removed}
        rewritten = [file for outcome in outcomes for file in outcome.added]
        return Change(
            Mark(self._owner, _label(batch.table), batch.schema, batch.plan, batch.end, rows),
            layout,
            batch.replace,
            self._options.history,
            added=[file for file in (*rewritten, *staged_files) if file.path not in gone],
            removed=[path for path in version.files if batch.replace or path in gone],
            marked={path: marked for outcome in outcomes for path, marked in outcome.marked.items()},
        )

    def _admit_staged(self, version: Version, staged: Staged) -> Layout | None:
        layout = self._admit(version, staged.batch)
        if layout and any(part is None or part.layout != layout for part in staged.parts):
            raise Unavailable(
                f"{self.locate(staged.batch.table)} was changed while a batch was being written"
            )
        return layout

    def _admit(self, version: Version, batch: TableBatch) -> Layout | None:
        """The layout in which `version` takes the batch, or None if it has it already."""
        mark = self._own(version, batch.table)
        if mark and mark.plan >= batch.plan:
            return None
        _check_names(batch)
        try:
            if not batch.replace:
                _check_continues(version, batch)
            fresh = batch.replace or not version.files
            layout = version.layout(batch.schema, batch.partition_by, fresh)
            if not fresh and not version.is_partitioned_as(layout):
                raise NeedsReload("is not partitioned as its partition_by says")
            return layout
        except NeedsReload as error:
            raise NeedsReload(f"{self.locate(batch.table)} {error.cause}", _RELOAD, batch.table) from None

    def _own(self, version: Version, table: TableId) -> Mark | None:
        if version.id is None:
            version.check()
            return None
        where, mark = self.locate(table), version.mark
        remedy = "Move or delete that table, or give this sink another location."
        if mark is None:
            raise TailraceError(f"{where} holds a table that Tailrace did not write", remedy)
        if mark.owner != self._owner:
            journal, _, sink = mark.owner.partition("/")
            raise TailraceError(
                f"{where} was written by the sink {sink!r} of the journal {journal}, which is not this one",
                f"Run with that journal and sink name. Otherwise: {remedy[0].lower()}{remedy[1:]}",
            )
        if mark.table != _label(table):  # as on a file system that ignores case
            other = TableId(*json.loads(mark.table))
            raise TailraceError(f"{other} and {table} would both go to {where}", "Exclude one of them.")
        version.check()
        return mark

    def copy(self, table: TableId) -> Copy | None:
        return self._copy(table, self._table(table).load())

    def copy_after(self, table: TableId, plan: int) -> Pinned | None:
        version = past.left_by(plan, self._table(table).load(), self.scheme)
        copy = self._copy(table, version) if version else None
        return Pinned(copy, past.number_of(version)) if copy and version else None

    def _copy(self, table: TableId, version: Version) -> Copy | None:
        place = self._table(table)
        if version.id is None or (mark := self._own(version, table)) is None:
            return None
        layout = version.stored_layout()
        shares = runs(version.files.values(), lambda file: file.size, FILE_BYTES // 2)
        readers = self._routed([_Reader(place, layout, files) for files in shares])
        return Copy(mark.schema, mark.end, readers, self._is_mislaid(version, mark.schema, table))

    def _is_mislaid(self, version: Version, schema: Schema, table: TableId) -> bool:
        try:
            layout = version.layout(schema, self._policy.partitioning(table), replace=True)
        except TailraceError:  # writing it again would not help
            return False
        return not version.is_partitioned_as(layout)

    def as_stored(self, rows: pa.Table, schema: Schema) -> pa.Table:
        return rows


@dataclass(frozen=True, slots=True)
class _Reader:
    table: Table
    layout: Layout
    files: Sequence[DataFile]

    def __call__(self) -> Iterator[pa.Table]:
        access = self.table.load()  # for its store: `files` pin the version
        for file in self.files:
            yield from read_rows(access.store, file, self.layout, self.layout.fields, access.dead_rows(file))


def _label(table: TableId) -> str:
    return json.dumps(astuple(table))


def _count_rows(version: Version) -> int:
    return sum(file.rows - len(version.dead_rows(file)) for file in version.files.values())


def _check_names(batch: TableBatch) -> None:
    seen: dict[str, str] = {}
    for column in batch.schema.columns:
        if column.name.lower() in seen:
            raise TailraceError(
                f"The columns {seen[column.name.lower()]!r} and {column.name!r} of {batch.table} differ only "
                "by case, which a lake's readers ignore",
                "Rename one of them, or exclude the table.",
            )
        seen[column.name.lower()] = column.name


def _check_continues(version: Version, batch: TableBatch) -> None:
    mark = version.mark
    if mark is None:
        if batch.start:
            raise NeedsReload("is missing")
        return
    if mark.end != batch.start:
        raise NeedsReload(f"ends at change {mark.end}, but its next batch starts at {batch.start}")
    if version.edited():
        raise NeedsReload("has been edited or rolled back by something else")
    old, new = mark.schema, batch.schema
    if old == new or not version.files:
        return
    # Under any other key, rows that are already there may collide, and one delete would take them all.
    if new.key != old.key and not (old.key and set(old.key) <= {column.id for column in new.identity}):
        raise NeedsReload("has a new key")
    types = {column.id: column.type for column in old.columns}
    for column in new.columns:
        if types.get(column.id, column.type) != column.type:
            raise NeedsReload(f"has a new type for its column {column.name!r}")


def _discard_leftovers(version: Version, staged: Staged) -> None:
    """The plan is in, so its scratch files, and those rewritten before they were committed, are of no use."""
    rewritten = {path for outcome in staged.results for path in outcome.removed}
    for part in staged.parts:
        if part.touched and part.touched.path:
            version.store.delete(part.touched.path)
        for file in part.files:
            if file.path in rewritten and file.path not in version.files:
                version.store.delete(file.path)
