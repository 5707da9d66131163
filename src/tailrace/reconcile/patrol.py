"""Mending tables that stay live: those marked stale, and all of them on a schedule.

The table is read and compared while its changes flow. Capture then delivers the difference as a `Patch`.
"""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tailrace.capture.feed import Feed
from tailrace.capture.watch import Watch
from tailrace.journal.duty import pause, serve
from tailrace.journal.lease import Lease
from tailrace.journal.patch import rebase
from tailrace.journal.records import TableState
from tailrace.journal.requests import Patch, Request
from tailrace.model.errors import TailraceError
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.reconcile.attempt import Attempt, sweep_checks
from tailrace.reconcile.cluster import Cluster, Task, map_tables
from tailrace.reconcile.compare import compare
from tailrace.reconcile.repair import write_difference
from tailrace.reconcile.survey import Disturbed, Survey
from tailrace.reconcile.verify import against_journal, refill_damaged

_TABLES_AT_ONCE = 50  # their rows lie in the journal until they have been compared
_REST = 9  # times as long as a check took, so that checks of stale tables fill a tenth of the time at most


def mends_stale(feed: Feed) -> bool:
    return feed.source.snapshot != "never" and not feed.source.repair.approval


def is_scheduled(feed: Feed, table: TableState) -> bool:
    every = feed.source.repair.every
    return table.status == "live" and bool(every) and time.time() >= table.read_time + every


def is_stale(feed: Feed, table: TableState) -> bool:
    return table.status == "live" and bool(table.stale) and mends_stale(feed)


def patrol(cluster: Cluster, feed: Feed, sinks: Sequence[SinkSpec], stopped: Callable[[], bool]) -> None:
    """The duty of checking tables as they fall due."""
    serve(lambda: feed.lease("patrol"), lambda lease: _walk(cluster, feed, sinks, lease, stopped), stopped)


def _walk(
    cluster: Cluster, feed: Feed, sinks: Sequence[SinkSpec], lease: Lease, stopped: Callable[[], bool]
) -> None:
    watch = Watch(feed, lambda: lease.lost or stopped())
    rested = 0.0
    failures: dict[TableId, tuple[TailraceError, float]] = {}  # each with the time of its next try
    while not watch.stopped():
        began = time.monotonic()
        owed = [t for t in watch.state().tables.values() if is_scheduled(feed, t) or is_stale(feed, t)]
        failures = {t.table: failures[t.table] for t in owed if t.table in failures}
        ready = [t for t in owed if t.table not in failures or began >= failures[t.table][1]]
        stale = [t.table for t in ready if began >= rested and is_stale(feed, t)]
        if due := dict.fromkeys([t.table for t in ready if is_scheduled(feed, t)][:_TABLES_AT_ONCE] + stale):
            failed = check(cluster, watch, sinks, list(due))
            ended = time.monotonic()
            again = ended + max(feed.source.repair.stale_every, _REST * (ended - began))
            rested = again if stale else rested
            failures = {table: failure for table, failure in failures.items() if table not in due}
            failures |= {table: (error, again) for table, error in failed.items()}
        lease.failing(next((e for e, _ in failures.values() if not isinstance(e, Disturbed)), None))
        pause(0.25, watch.stopped)


def check(
    cluster: Cluster, watch: Watch, sinks: Sequence[SinkSpec], tables: Sequence[TableId]
) -> dict[TableId, TailraceError]:
    """Mend those of `tables` that are live, and the sinks' copies of the scheduled. Returns the failures."""
    failed: dict[TableId, TailraceError] = {}
    for start in range(0, len(tables), _TABLES_AT_ONCE):
        some, states = tables[start : start + _TABLES_AT_ONCE], watch.state().tables
        if scheduled := [table for table in some if is_scheduled(watch.feed, states[table])]:
            for sink in sinks:
                refill_damaged(cluster, watch.feed.track, sink, scheduled)
        failed |= _patch(cluster, watch, some, scheduled)
    return failed


def _patch(
    cluster: Cluster, watch: Watch, tables: Sequence[TableId], scheduled: Sequence[TableId]
) -> dict[TableId, TailraceError]:
    track = watch.feed.track
    attempts: list[Attempt] = []
    try:
        with watch.feed.connect() as partition:
            states = watch.catch_up(partition).tables
            attempts = [Attempt.to_check(track, states[t]) for t in tables if states[t].status == "live"]
            survey = Survey(cluster, watch, partition, attempts)
            contents = {content.attempt.table: content for content in survey.run()}
        comparisons = against_journal(list(contents.values()), lambda a: partial(write_difference, a))
        patches = {}
        for table, results in compare(cluster, comparisons, survey.failed).items():
            content = contents[table]
            patch = Patch(table, content.attempt.epoch, content.start, content.through, table in scheduled)
            pieces = tuple(piece for of_bucket in results for piece in of_bucket or ())
            patches[table] = replace(patch, pieces=pieces, void=None in results)
        # Capture rebases too, but should be left with only the last moments to look through.
        head = watch.state().sequence
        tasks = {t: [Task(partial(rebase, track, p, head))] for t, p in patches.items() if p.pieces}
        patches |= {t: patch for t, (patch,) in map_tables(cluster, "rebase", tasks, survey.failed).items()}
    except BaseException:
        for attempt in attempts:
            attempt.discard()
        raise
    watch.ask(Request(patch=tuple(p for table, p in patches.items() if table not in survey.failed)))
    sweep_checks(track, attempts)
    return survey.failed
