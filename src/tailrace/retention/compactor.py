"""The duty of compacting: when a track is worth it, and how far its readers allow."""

from __future__ import annotations

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial

from tailrace.capture.crew import contained
from tailrace.capture.fleet import Fleet
from tailrace.journal.duty import pause, serve
from tailrace.journal.lease import Lease
from tailrace.journal.track import Track
from tailrace.journal.usage import COMPACTOR, Hindrance, note_hindrances, usage
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.reconcile.attempt import sweep
from tailrace.reconcile.cluster import Cluster
from tailrace.retention import bases
from tailrace.retention.claims import Claims, forget_ticks
from tailrace.retention.readers import Readers, shared_through

LEAST_SECONDS = 10.0  # of history and of grace: the pipeline's own threads look that far back
LEAST_BYTES = 8 << 20
_LONGEST_GRACE = 300.0
_OVERDUE_SECONDS = 3600.0  # or the history's length if that is more: how much longer a change may stay
_FILE_BYTES = 4096  # what a segment costs besides its data
_TABLE_BYTES = 400  # and a table in a base
_NAMED = 3  # hindrances


@dataclass(slots=True)
class _Reach:
    """The segments after a base that could be folded."""

    base: int
    window: float
    through: int
    head: int | None = None  # as last seen, so that a week of segments is not probed in every round
    size: int = 0
    oldest: float | None = None  # the time of the first with changes
    hindrance: Hindrance | None = None


class Compactor:
    """`sinks` gives the names of those that are configured. No other holds anything back."""

    def __init__(self, cluster: Cluster, fleet: Fleet, sinks: Callable[[], Sequence[str]]) -> None:
        self._cluster, self._fleet, self._journal, self._sinks = cluster, fleet, fleet.journal, sinks
        self._reaches: dict[tuple[Track, bool], _Reach] = {}
        self._base_sizes: dict[Track, tuple[int, int]] = {}
        self._lock, self._leads = threading.Lock(), False

    def keep(self, stopped: Callable[[], bool]) -> None:
        def work(lease: Lease) -> None:
            self._leads = True
            try:
                while not stopped() and not lease.lost:
                    began = time.monotonic()
                    try:
                        self.round()
                        lease.failing(None)
                    except Unavailable as error:  # a failure may cost as much as a success, so it rests too
                        lease.failing(error)
                    rest = LEAST_SECONDS / 2 if self._is_pressed() else self._grace / 4
                    pause(max(rest, min(_LONGEST_GRACE, 4 * (time.monotonic() - began))), stopped)
            finally:
                self._leads = False

        serve(lambda: Lease(self._journal.store, COMPACTOR), work, stopped)

    def conclude(self) -> None:
        """For a run that ends before its next round would come."""
        if self._leads:
            try:
                self.round()
            except Unavailable:
                return

    def round(self) -> None:
        """A track that fails keeps no other from being compacted, and never stops the pipeline."""
        if not self._fleet.orders.complete:  # a command such as `repair` may know only some of the sinks
            return
        with self._lock:
            tracks, found, failures = Track.all(self._journal), [], list[TailraceError]()
            readers = Readers(self._journal, self._sinks(), [track.name for track in tracks])
            jobs: list[Callable[[], Hindrance | None]] = [partial(self._compact, t, readers) for t in tracks]
            jobs.append(partial(forget_ticks, self._journal, time.time() - self._window(readers)))
            for job in jobs:
                try:
                    found.append(job())
                except TailraceError as error:
                    failures.append(error)
                except Exception as error:
                    failures.append(contained(error, "It"))
            note_hindrances(self._journal.store, tuple(dict.fromkeys(filter(None, found)))[:_NAMED])
            for failure in failures:
                raise Unavailable(f"The journal cannot be compacted: {failure.cause}", failure.remedy)

    @property
    def _grace(self) -> float:
        return min(_LONGEST_GRACE, max(LEAST_SECONDS, self._fleet.orders.retention.history))

    def _window(self, readers: Readers) -> float:
        return max(LEAST_SECONDS, 0 if readers.usage.is_pressed else self._fleet.orders.retention.history)

    def _is_pressed(self) -> bool:
        return usage(self._journal.store).is_pressed

    def _compact(self, track: Track, readers: Readers) -> Hindrance | None:
        """Branches go first, as they share the track's files. They need no history of their own."""
        window, grace = self._window(readers), LEAST_SECONDS if readers.usage.is_pressed else self._grace
        twigs = [Track(branch, track.name) for branch in readers.branches]
        unshared = twigs and self._is_due(track, self._reach(track, readers, window, False), window, readers)
        # To fold the others is of no use to the track while the last cannot move.
        last = self._reach(min(twigs, key=shared_through), readers, LEAST_SECONDS) if unshared else None
        for each, its_window in (*((twig, LEAST_SECONDS) for twig in twigs), (track, window)):
            is_free, reach = bases.finish(each, grace), self._reach(each, readers, its_window)
            is_wanted = each is not track and last and last.through > last.base and reach.through > reach.base
            is_due = is_wanted or self._is_due(each, reach, window, readers)
            if is_free and is_due:
                self._fold(each, reach.through)
        if twigs and (is_due or not unshared):  # a branch always holds the trunk until it is worth folding
            reach = self._reaches[track, False]
        return reach.hindrance

    def _fold(self, track: Track, through: int) -> None:
        def allowed() -> bool:
            """By what readers claim now: the reach was found bit by bit, and folding takes a while."""
            readers = Readers(self._journal, self._sinks(), [track.name])
            wanted = Claims(track, readers.on(track))
            if any(wanted.on(f) for f in track.footers(track.base(), through)):
                return False
            readers.release_others(track, through)
            return True

        try:
            if allowed() and bases.advance(self._cluster, track, through, allowed):
                sweep(track)
        finally:
            self._reaches.pop((track, True), None)

    def _reach(self, track: Track, readers: Readers, window: float, shared: bool = True) -> _Reach:
        """It goes on from the last look. Unless `shared`, as if branches needed nothing."""
        base, reach = track.base(), self._reaches.get((track, shared))
        if reach is None or reach.base != base or reach.window < window:
            reach = self._reaches[track, shared] = _Reach(base, window, base)
        reach.window = window
        wanted, reach.hindrance, newest = None, None, time.time() - window
        reach.head = track.head(reach.head)
        for footer in track.footers(reach.through, reach.head):
            if footer.time > newest:
                break
            wanted = wanted or Claims(track, readers.on(track, shared))
            if hindrance := wanted.on(footer):
                reach.hindrance = hindrance
                break
            own = (blob.length for blob in footer.blobs() if blob.file.startswith(track.path("")))
            reach.through, reach.size = footer.sequence, reach.size + _FILE_BYTES + sum(own)
            if reach.oldest is None and (footer.groups or footer.open):
                reach.oldest = footer.time
        return reach

    def _is_due(self, track: Track, reach: _Reach, window: float, readers: Readers) -> bool:
        """Waiting for half the base's size keeps the cost to a few writes of each change."""
        pressed = readers.usage.is_pressed
        # With capture paused no more will come, and `size` lacks the fragments that were aborted.
        if readers.usage.paused and reach.oldest and reach.through == track.head(reach.through):
            return True
        if reach.oldest and time.time() > reach.oldest + window + max(window, _OVERDUE_SECONDS):
            return True
        if reach.size < LEAST_BYTES / (8 if pressed else 1):
            return False
        if self._base_sizes.get(track, (None,))[0] != reach.base:
            footer = track.stored_base(reach.base)
            size = sum(b.length for b in footer.blobs()) + _TABLE_BYTES * len(footer.tables) if footer else 0
            self._base_sizes[track] = reach.base, size
        return reach.size >= self._base_sizes[track][1] / (10 if pressed else 2)
