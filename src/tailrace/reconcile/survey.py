"""Learning tables' exact content while capture runs, with no lock and no write.

1. Note the journal's head, and wait until a new query sees all before it.
2. Read key ranges in parallel, each in a query of its own.
3. Wait for capture to pass everything that those queries may have seen.
4. Lay the changes between 1 and 3, the window, over what was read.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyroaring import BitMap

from tailrace.capture.feed import Feed
from tailrace.capture.watch import Watch
from tailrace.journal.fill import PART_BYTES, parts
from tailrace.journal.records import Group, Piece, since_truncate
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.events import Position, Rows
from tailrace.model.schema import TableId
from tailrace.model.source import Partition
from tailrace.reconcile import overlay
from tailrace.reconcile.attempt import Attempt, Outline, Read
from tailrace.reconcile.cluster import Cluster, Task, map_tables
from tailrace.reconcile.ration import Ration, paced
from tailrace.reconcile.sharing import connected

_BYTES_PER_ROW = 500  # a guess, only to decide which ranges may share a Spark task
_STORING = 8  # outlines at once, so that splitting does not wait for each to be synced


class Disturbed(Unavailable):
    """The table's epoch ended during the read."""


@dataclass(frozen=True, slots=True)
class Content:
    """A table as it was after segment `through`: rows, then changes that apply to them exactly."""

    attempt: Attempt
    start: int  # see `Outline`
    through: int
    rows: tuple[Piece, ...]
    changes: tuple[Group, ...] = ()
    substituted: int = 0

    @property
    def pieces(self) -> list[Piece]:
        return [*self.rows, *(piece for group in self.changes for piece in group.pieces)]


class Survey:
    """Of some tables of one partition. Each ends up either in `run`'s result or in `failed`."""

    def __init__(
        self, cluster: Cluster, watch: Watch, partition: Partition, attempts: Iterable[Attempt]
    ) -> None:
        self._cluster = cluster
        self._watch = watch
        self._partition = partition
        self._feed = watch.feed
        self._attempts = {attempt.table: attempt for attempt in attempts}
        self._outlines: dict[TableId, Outline] = {}
        self.failed: dict[TableId, TailraceError] = {}

    def run(self) -> list[Content]:
        self._outline()
        reads = self._read_ranges()
        through, windows = self._windows(reads)
        contents = self._overlay(reads, windows, through)
        inexact = [table for table in windows if table not in contents and table not in self.failed]
        return [*contents.values(), *self._read_exactly(inexact)]

    def _outline(self) -> None:
        state = self._watch.state()
        assert state.position is not None
        self._partition.await_visible(state.position)
        fixing: dict[TableId, Future[Outline]] = {}
        with ThreadPoolExecutor(_STORING) as pool:
            for table, attempt in self._attempts.items():
                try:
                    if outline := attempt.outline():
                        self._outlines[table] = outline
                    else:
                        ranges = self._partition.split(table, attempt.schema)
                        fixing[table] = pool.submit(attempt.fix_outline, state.sequence, ranges)
                except TailraceError as error:
                    self.failed[table] = error
        for table, fixed in fixing.items():
            try:
                self._outlines[table] = fixed.result()
            except TailraceError as error:
                self.failed[table] = error

    def _read_ranges(self) -> dict[TableId, list[Read]]:
        tasks, kept = {}, {}
        for table, outline in self._outlines.items():
            attempt = self._attempts[table]
            kept[table] = [attempt.range_read(index) for index in range(len(outline.ranges))]
            tasks[table] = [
                Task(partial(_read, self._feed, attempt, index, r.bounds), r.rows * _BYTES_PER_ROW)
                for index, r in enumerate(outline.ranges)
                if kept[table][index] is None
            ]
        ration = Ration(self._cluster, self._feed, self._watch.stopped, _size)
        fresh = {t: iter(reads) for t, reads in map_tables(ration, "read", tasks, self.failed).items()}
        return {table: [read or next(fresh[table]) for read in kept[table]] for table in fresh}

    def _windows(self, tables: Iterable[TableId]) -> tuple[int, dict[TableId, list[Group]]]:
        """Wait for capture, and give each undisturbed table's changes since its attempt began."""
        state = self._watch.catch_up(self._partition)
        for table, attempt in self._attempts.items():
            if state.tables[table].epoch != attempt.epoch:
                cause = state.tables[table].cause or "its definition changed"
                self.failed[table] = Disturbed(f"{table} must be read again: {cause}")
        windows: dict[TableId, list[Group]] = {table: [] for table in tables if table not in self.failed}
        start = min((self._outlines[table].start for table in windows), default=state.sequence)
        for footer in self._feed.track.footers(start, state.sequence):
            for group in footer.groups:
                for piece in group.pieces:
                    if (
                        piece.rows
                        and piece.table in windows
                        and footer.sequence > self._outlines[piece.table].start
                    ):
                        windows[piece.table].append(replace(group, pieces=(piece,)))
        return state.sequence, windows

    def _overlay(
        self, reads: dict[TableId, list[Read]], windows: dict[TableId, list[Group]], through: int
    ) -> dict[TableId, Content]:
        contents: dict[TableId, Content] = {}
        changing: dict[TableId, Content] = {}
        folds: dict[TableId, list[Task]] = {}
        for table, groups in windows.items():
            attempt = self._attempts[table]
            rows = tuple(piece for read in reads[table] for piece in read.pieces)
            start, substituted = self._outlines[table].start, sum(r.substituted for r in reads[table])
            content = Content(attempt, start, through, rows, substituted=substituted)
            window = since_truncate([group.pieces[0] for group in groups])
            if not window:
                contents[table] = content
            elif window[0].truncate:  # the log alone tells the content
                contents[table] = Content(
                    attempt, start, through, (), tuple(groups[len(groups) - len(window) + 1 :])
                )
            elif attempt.schema.key:
                changing[table] = content
                size = sum(piece.size for piece in window)
                shares = math.ceil(size / (2 * PART_BYTES))
                folds[table] = [
                    Task(partial(overlay.last_rows, attempt, rows, window, i, shares), size)
                    for i in range(shares)
                ]
        changed = map_tables(self._cluster, "fold", folds, self.failed)
        joins = {
            table: [
                Task(
                    partial(overlay.without_changed, self._attempts[table], part, [s.keys for s in shares]),
                    sum(piece.size for piece in part) // 4,
                )
                for part in parts(changing[table].rows)
            ]
            for table, shares in changed.items()
            if all(shares)
        }
        for table, kept in map_tables(self._cluster, "overlay", joins, self.failed).items():
            runs = [*kept, *(share.rows for share in changed[table])]
            contents[table] = replace(changing[table], rows=tuple(p for run in runs for p in run if p.rows))
        return contents

    def _read_exactly(self, tables: Sequence[TableId]) -> Iterator[Content]:
        tasks = {t: [Task(partial(_read_exact, self._feed, self._attempts[t]), PART_BYTES)] for t in tables}
        ration = Ration(self._cluster, self._feed, self._watch.stopped, lambda result: _size(result[1]))
        reads = map_tables(ration, "read exactly", tasks, self.failed)
        if not reads:
            return
        through, windows = self._windows(reads)
        for table, groups in windows.items():
            ((mark, read),) = reads[table]
            later = [self._unseen(group, mark) for group in groups]
            changes = tuple(group for group in later if group.pieces[0].rows)
            start = self._outlines[table].start
            yield Content(self._attempts[table], start, through, read.pieces, changes, read.substituted)

    def _unseen(self, group: Group, mark: Position) -> Group:
        """The group less the transactions that the exact read saw."""
        assert group.transactions is not None  # only a new epoch delivers rows that have none
        track, (piece,) = self._feed.track, group.pieces
        transactions = track.read(group.transactions).combine_chunks().to_batches()[0]
        seen = np.asarray(self._partition.contains(mark, transactions), np.bool_)
        if seen.all():
            piece = replace(piece, rows=0)
        elif seen.any():
            assert piece.blob is not None
            of_image = track.read(piece.blob, ["transaction"])["transaction"].to_numpy()
            piece = piece.without(BitMap(np.flatnonzero(seen[of_image])))
        return replace(group, pieces=(piece,))


def _read(feed: Feed, attempt: Attempt, index: int, bounds: Any) -> Read:
    if (read := attempt.range_read(index)) is None:
        with connected(feed) as partition:
            rows = partition.read(attempt.table, attempt.schema, bounds)
            read = _store(attempt, paced(rows, feed.source.reads.rate))
        attempt.keep_range(index, read)
    return read


def _read_exact(feed: Feed, attempt: Attempt) -> tuple[Position, Read]:
    with feed.connect() as partition, partition.read_exact(attempt.table, attempt.schema) as (mark, rows):
        return mark, _store(attempt, paced(rows, feed.source.reads.rate))


def _size(read: Read) -> int:
    return sum(piece.size for piece in read.pieces)


def _store(attempt: Attempt, batches: Iterable[Rows]) -> Read:
    substituted = 0

    def counted() -> Iterator[pa.RecordBatch]:
        nonlocal substituted
        for rows in batches:
            substituted += rows.substituted
            yield rows.batch

    pieces = attempt.write(counted())
    return Read(tuple(replace(piece, distinct=True) for piece in pieces), substituted)
