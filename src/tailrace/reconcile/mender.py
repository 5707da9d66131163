"""The duty of repairing a partition's held tables as they appear, each with its own back-off."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass

from tailrace.capture.crew import Stopped
from tailrace.capture.feed import Feed
from tailrace.capture.watch import Watch
from tailrace.journal import codec
from tailrace.journal.duty import pause, serve
from tailrace.journal.lease import Lease
from tailrace.journal.records import TableState
from tailrace.journal.track import Track
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import TableId
from tailrace.reconcile.attempt import sweep
from tailrace.reconcile.cluster import Cluster
from tailrace.reconcile.repair import repair

_ROUNDS = 3  # at once, so that a new table need not wait for a long snapshot
_TRIES = 6  # after which a passing failure is reported; it is still retried
_LONGEST_BACKOFF = 300.0


@dataclass(frozen=True, slots=True)
class Setback:
    """Why a table's last repair failed."""

    table: TableId
    epoch: int
    error: str
    count: int
    time: float
    stuck: bool  # do not wait for this table

    @property
    def retry_at(self) -> float:
        return self.time + min(_LONGEST_BACKOFF, (5 if self.stuck else 0.125) * 2.0 ** min(self.count, 20))

    def overruled(self, state: TableState) -> bool:
        """Whether an operator has asked for the repair since."""
        return state.requested and state.epoch > self.epoch


@dataclass(frozen=True, slots=True)
class _Setbacks:
    tables: tuple[Setback, ...] = ()


def setbacks(track: Track) -> dict[TableId, Setback]:
    stored = codec.load(_Setbacks, track.journal.store, track.path("setbacks.json")) or _Setbacks()
    return {setback.table: setback for setback in stored.tables}


def wants_repair(feed: Feed, table: TableState) -> bool:
    unasked = feed.source.snapshot != "never" and not (
        feed.source.repair.approval and table.status == "repair"
    )
    return table.status in ("snapshot", "repair") and (unasked or table.requested)


def mend(cluster: Cluster, feed: Feed, stopped: Callable[[], bool]) -> None:
    serve(lambda: feed.lease("repair"), lambda lease: _Mender(cluster, feed, lease, stopped).run(), stopped)


class _Mender:
    def __init__(self, cluster: Cluster, feed: Feed, lease: Lease, stopped: Callable[[], bool]) -> None:
        self._cluster = cluster
        self._feed = feed
        self._lease = lease
        self._ending = False
        self._stopped: Callable[[], bool] = lambda: self._ending or lease.lost or stopped()
        self._rounds: dict[Future[dict[TableId, TailraceError]], Sequence[TableState]] = {}
        self._setbacks: dict[TableId, Setback] = {}

    def run(self) -> None:
        watch = Watch(self._feed, self._stopped)
        self._publish()
        self._lease.announce_ready()
        sweep(self._feed.track, watch.state())
        with ThreadPoolExecutor(_ROUNDS) as pool:
            try:
                while not self._stopped():
                    for finished in [future for future in self._rounds if future.done()]:
                        self._conclude(self._rounds.pop(finished), finished.result(), watch)
                    if len(self._rounds) < _ROUNDS and (due := self._due(watch)):
                        self._rounds[pool.submit(self._round, [state.table for state in due])] = due
                    pause(0.1, self._stopped)
            finally:
                self._ending = True

    def _due(self, watch: Watch) -> list[TableState]:
        busy = {state.table for states in self._rounds.values() for state in states}

        def rested(state: TableState) -> bool:
            setback = self._setbacks.get(state.table)
            return setback is None or setback.overruled(state) or time.time() >= setback.retry_at

        tables = watch.state().tables.values()
        return [t for t in tables if wants_repair(self._feed, t) and t.table not in busy and rested(t)]

    def _round(self, tables: Sequence[TableId]) -> dict[TableId, TailraceError]:
        try:
            return repair(self._cluster, Watch(self._feed, self._stopped), tables)
        except Stopped:
            return {}
        except Unavailable as error:
            return dict.fromkeys(tables, error)

    def _conclude(
        self, states: Sequence[TableState], failed: dict[TableId, TailraceError], watch: Watch
    ) -> None:
        now = watch.state()
        for table in (state.table for state in states):
            previous = self._setbacks.pop(table, None)
            if error := failed.get(table):
                count = previous.count + 1 if previous else 1
                stuck = count >= _TRIES or not isinstance(error, Unavailable)
                self._setbacks[table] = Setback(
                    table, now.tables[table].epoch, str(error), count, time.time(), stuck
                )
        self._publish()
        if not self._rounds:  # one that is running still needs its files, even if its epoch has ended
            sweep(self._feed.track, now)

    def _publish(self) -> None:
        track = self._feed.track
        track.journal.store.replace(
            track.path("setbacks.json"), codec.dump(_Setbacks(tuple(self._setbacks.values())))
        )
