"""A run: capture, repair and delivery side by side. Its threads only start jobs and watch the journal."""

from __future__ import annotations

import time
import uuid
from collections.abc import Sequence
from functools import partial

from tailrace.capture.crew import Crew
from tailrace.capture.feed import Feed
from tailrace.capture.task import capture
from tailrace.capture.watch import Watch
from tailrace.journal import Journal
from tailrace.journal.duty import pause
from tailrace.journal.lease import Lease
from tailrace.journal.plans import Plans
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.delivery import deliver
from tailrace.pipeline.jobs import Spark, raise_any
from tailrace.reconcile.cluster import Task
from tailrace.reconcile.mender import mend, setbacks, wants_repair
from tailrace.reconcile.patrol import check, is_scheduled, is_stale, patrol
from tailrace.reconcile.survey import Disturbed

Held = dict[Feed, list[TableId]]

_PERMIT_CHECK_SECONDS = 0.2
_CHECK_TRIES = 3


class Run:
    """Start it inside a `Crew`, which runs its duties and raises their failures."""

    def __init__(
        self, crew: Crew, spark: Spark, journal: Journal, feeds: Sequence[Feed], sinks: Sequence[SinkSpec]
    ) -> None:
        self._crew = crew
        self._spark = spark
        self._journal = journal
        self._feeds = feeds
        self._sinks = sinks
        self._finished: set[Feed] = set()
        self.unchecked: list[TailraceError] = []

    def start(self) -> None:
        self._crew.start(self._cancel_when_stopped)
        for feed in self._feeds:
            if feed.is_copied():
                self._finished.add(feed)
                continue
            self._crew.start(partial(self._capture, feed))
            self._crew.start(partial(mend, self._spark, feed, self._crew.stopped))
        tracks = [feed.track for feed in self._feeds]
        for sink in self._sinks:
            self._crew.start(partial(deliver, self._spark, self._journal, tracks, sink, self._crew.stopped))

    def follow(self) -> Held:
        """Until stopped, or until there is nothing to follow."""
        only = [feed for feed in self._feeds if feed.source.snapshot == "only"]
        if len(only) == len(self._feeds):
            return self.drain()
        for feed in self._feeds:
            if feed not in only:
                self._crew.start(partial(patrol, self._spark, feed, self._sinks, self._crew.stopped))
        for feed in only:
            self._settle(feed)
            self._finished.add(feed)
        while True:
            self._crew.wait()

    def drain(self) -> Held:
        """Until all that is committed now has been delivered, but for the tables that stay held."""
        held = {}
        for feed in self._feeds:
            held[feed] = self._settle(feed)
            if feed not in self._finished and self._check(feed):
                held[feed] = self._settle(feed)
        cut = {feed.track.name: feed.track.head() for feed in self._feeds}
        for sink in self._sinks:
            Plans(self._journal, sink.name).await_written(cut, lambda: self._crew.wait(0.1))
        return held

    def _check(self, feed: Feed) -> bool:
        """Mend the tables that are stale or due, at once. False if there were none."""
        watch = Watch(feed, self._crew.stopped)
        due = [t.table for t in watch.state().tables.values() if is_stale(feed, t) or is_scheduled(feed, t)]
        if not due:
            return False
        for _ in range(_CHECK_TRIES):
            if not (failed := check(self._spark, watch, self._sinks, due)):
                return True
            due = list(failed)
        table, error = min(failed.items(), key=lambda item: isinstance(item[1], Disturbed))
        self.unchecked.append(TailraceError(f"{table} could not be checked: {error.cause}", error.remedy))
        return True

    def _settle(self, feed: Feed) -> list[TableId]:
        """Wait for capture and for repairs. Returns the tables that waiting will not free."""
        if feed in self._finished:
            return []
        watch, held = Watch(feed, self._crew.stopped), []
        with feed.connect() as partition:
            waiting = {state.table for state in watch.catch_up(partition).tables.values() if state.held}
        while waiting:
            watch.wait()
            state, holder = watch.state(), feed.lease("repair").holder()
            failures = setbacks(feed.track) if holder and holder.ready else {}
            for table in [state.tables[table] for table in waiting]:
                setback = failures.get(table.table)
                stuck = setback is not None and setback.stuck and not setback.overruled(table)
                if table.status != "doubted" and (stuck or not wants_repair(feed, table)):
                    waiting.remove(table.table)
                    held += [table.table] if table.held else []
        return held

    def _cancel_when_stopped(self) -> None:
        try:
            self._crew.wait()
        finally:
            self._spark.cancel()

    def _capture(self, feed: Feed) -> None:
        """Keep a capture task running. It cannot be interrupted, so it ends when its permit does."""

        def over() -> bool:
            return self._crew.stopped() or feed in self._finished

        while not over():
            name = f"permit {uuid.uuid4().hex}"
            task = Task(partial(_capture_task, feed, name))
            with Crew() as job, Lease(self._journal.store, name) as permit:
                permit.acquire()
                job.start(partial(self._submit, job, feed, task))
                while not over() and not job.stopped():
                    time.sleep(0.05)
            pause(0.5, over)

    def _submit(self, job: Crew, feed: Feed, task: Task) -> None:
        try:
            # Apart from the jobs that are cancelled: this one ends by itself, after its last write.
            raise_any(Spark(self._spark.session, 1).map(f"capture {feed.track.name}", [task]))
        except Unavailable:
            pass  # a lost executor: it is submitted again
        finally:
            job.stop()


def _capture_task(feed: Feed, permit: str) -> None:
    lease = Lease(feed.track.journal.store, permit)
    checked, revoked = 0.0, False

    def stopped() -> bool:
        nonlocal checked, revoked
        if not revoked and time.monotonic() > checked + _PERMIT_CHECK_SECONDS:
            checked, revoked = time.monotonic(), lease.holder() is None
        return revoked

    capture(feed, stopped)
