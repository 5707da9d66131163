"""The work between staging and committing: dividing it into tasks, and doing one."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from functools import cache

import pyarrow as pa
from pyroaring import BitMap64

from tailrace.model.runs import runs
from tailrace.model.sink import NeedsReload, TableBatch
from tailrace.sinks.lake import compaction, keys, probe
from tailrace.sinks.lake.parquet import read_rows, write_files
from tailrace.sinks.lake.probe import Target
from tailrace.sinks.lake.store import Missing
from tailrace.sinks.lake.table import (
    DataFile,
    Deletion,
    Field,
    Layout,
    Marked,
    Partition,
    Stats,
    Table,
    Version,
)
from tailrace.sinks.lake.touched import Spans, Touched

TASK_SECONDS = 2.0
# Rough costs in seconds. They only size the tasks.
_PER_FILE = 2e-3
_PER_NUMBER = 1e-8
_PER_KEY_COLUMN = 6e-8
_PER_TOUCHED_KEY = 2e-7
_PER_BYTE_REWRITTEN = 2e-8


@dataclass(frozen=True, slots=True)
class Part:
    """What `stage` has written."""

    layout: Layout
    files: Sequence[DataFile]
    touched: Touched | None


@dataclass(frozen=True, slots=True)
class Outcome:
    """What a task has written. It holds only for the version that the task read."""

    version: Hashable
    added: Sequence[DataFile] = ()
    removed: Sequence[str] = ()
    marked: Mapping[str, Marked] = field(default_factory=dict)
    rows_gone: int = 0


@dataclass(frozen=True, slots=True)
class _Group:
    targets: Sequence[Target]
    compact: bool


@dataclass(frozen=True, slots=True)
class Merge:
    table: Table
    batch: TableBatch
    version: Hashable
    layout: Layout
    groups: Sequence[_Group]
    touched: Mapping[int, Touched]
    copy_on_write: bool

    def __call__(self) -> Outcome:
        version = self.table.load()
        if version.id != self.version:
            return Outcome(self.version)  # `commit` finds out what has happened
        try:
            return self._merge(version)
        except Missing as error:
            latest = self.table.load()
            if latest.id != self.version:
                return Outcome(self.version)
            staged = [t.file.path for group in self.groups for t in group.targets if t.part >= 0]
            if error.path in (*staged, *(each.path for each in self.touched.values())):
                raise
            raise NeedsReload(error.cause, "The table will be written again.", self.batch.table) from None

    def _merge(self, version: Version) -> Outcome:
        targets = [target for group in self.groups for target in group.targets]
        keys.keep(version, {*version.files, *(target.file.path for target in targets)})
        found = probe.superseded(version, self.layout, targets, self.touched, self.batch.purge)
        rewrites: list[list[Deletion]] = []
        tiny: dict[Partition, list[Deletion]] = defaultdict(list)
        marks: list[Deletion] = []
        rows_gone = 0
        for group in self.groups:
            together = []
            for file in (target.file for target in group.targets):
                if file.path not in found and not group.compact:
                    continue
                before = version.dead_rows(file)
                deletion = Deletion(file, before | found.get(file.path, BitMap64()))
                newly = len(deletion.dead) - len(before)
                rows_gone += newly
                if group.compact:
                    together.append(deletion)
                elif not newly:
                    continue
                elif compaction.weight(file) < compaction.TINY:
                    tiny[file.partition].append(deletion)
                elif self.copy_on_write or newly >= file.rows - len(deletion.dead):
                    rewrites.append([deletion])
                else:
                    marks.append(deletion)
            rewrites.append(together)
        rewrites += tiny.values()
        sort = keys.is_number(self.layout)  # or updated rows would cost every later batch a look at each
        added = [
            file
            for sources in filter(None, rewrites)
            for file in write_files(
                version, self.layout, self._live_rows(version, sources), sources[0].file.partition, sort
            )
        ]
        removed = [deletion.file.path for sources in rewrites for deletion in sources]
        return Outcome(self.version, added, removed, version.write_deletes(marks) if marks else {}, rows_gone)

    def _live_rows(self, version: Version, sources: Sequence[Deletion]) -> Iterator[pa.Table]:
        for each in sources:
            if len(each.dead) < each.file.rows:
                yield from read_rows(version.store, each.file, self.layout, self.layout.fields, each.dead)


def divide(
    table: Table, version: Version, batch: TableBatch, parts: Sequence[Part], copy_on_write: bool
) -> list[Merge]:
    layout = parts[0].layout
    keyed = bool(layout.schema.key)
    touched = {number: part.touched for number, part in enumerate(parts) if part.touched}
    purge = Spans.of(pa.chunked_array([[values[0] for values in batch.purge]])) if batch.purge else None

    def target(file: DataFile, part: int) -> Target:
        @cache
        def bounds(field: Field) -> Stats:
            return file.stats[field.column.id] if file.stats else version.bounds(file, field)

        others = (n for n in touched if (n > part if keyed else n != part))
        rivals = tuple(n for n in others if touched[n].may_be_in(layout, bounds))
        return Target(file, part, rivals, bool(purge and part < 0 and purge.meet(bounds(layout.fields[0]))))

    old = {} if batch.replace else dict(version.files)
    new = [target(file, number) for number, part in enumerate(parts) for file in part.files]
    incoming = sum(compaction.weight(each.file) for each in new)
    groups = [
        _Group([target(old.pop(file.path), -1) for file in files], compact=True)
        for files in compaction.choose(list(old.values()), incoming, copy_on_write)
    ]
    rest = [*(target(file, -1) for file in old.values()), *new]
    groups += [_Group([each], compact=False) for each in rest if each.rivals or each.purged]
    per_row = _PER_NUMBER if keys.is_number(layout) else _PER_KEY_COLUMN * len(layout.identity)

    def seconds(group: _Group) -> float:
        probing = sum(_PER_FILE + per_row * t.file.rows * bool(t.rivals or t.purged) for t in group.targets)
        weight = sum(compaction.weight(t.file) for t in group.targets)
        return probing + _PER_BYTE_REWRITTEN * weight * (group.compact or copy_on_write)

    # Each task loads the touched keys, which must not be most of what it does.
    limit = max(
        TASK_SECONDS, min(_PER_TOUCHED_KEY * sum(each.count for each in touched.values()), 30 * TASK_SECONDS)
    )
    shares: list[list[_Group]] = []
    if not keyed:  # one task must count the copies that it removes
        shares.append([group for group in groups if any(t.rivals for t in group.targets)])
        groups = [group for group in groups if not any(t.rivals for t in group.targets)]
    shares = [share for share in (*shares, *runs(groups, seconds, limit)) if share]
    if len(shares) > 1 and sum(map(seconds, shares[-1])) < limit / 2:
        shares[-2:] = [shares[-2] + shares[-1]]

    def task(share: list[_Group]) -> Merge:
        needed = {n: touched[n] for group in share for each in group.targets for n in each.rivals}
        return Merge(table, batch, version.id, layout, share, needed, copy_on_write)

    return [task(share) for share in shares]
