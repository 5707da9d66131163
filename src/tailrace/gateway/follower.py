"""The thread that keeps the catalog at the journal's head."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable, Collection
from concurrent.futures import Future
from contextlib import suppress
from itertools import islice
from queue import Empty, SimpleQueue

from tailrace.gateway.catalog import Catalog
from tailrace.gateway.complaints import Complaints
from tailrace.journal.board import Heads
from tailrace.journal.track import Track

_QUICK_SECONDS = 0.004  # between looks at a folder's busy tracks, which is sooner than their leases tell
_BUSY_SECONDS = 5.0
_BUSY_TRACKS = 32
_FRESH_SECONDS = 5.0


class Follower:
    """Making one reads the journal's present state."""

    def __init__(self, catalog: Catalog, complaints: Complaints) -> None:
        self._catalog, self._complaints = catalog, complaints
        self._journal, self._store = catalog.journal, catalog.journal.store
        self._heads = Heads(self._journal)
        self._busy: dict[str, float] = {}  # the tracks that moved last, and when
        self._asks: SimpleQueue[tuple[Collection[str], Future[bool]]] = SimpleQueue()
        self._look_at = 0.0
        catalog.reach(self._heads.look())
        self._tick = catalog.tick(catch_up=True)

    async def fresh(self, tracks: Collection[str] = ()) -> bool:
        """Read up to the heads of some tracks, or of all, since another gateway may have told of more."""
        self._asks.put((tracks, done := Future[bool]()))
        try:
            async with asyncio.timeout(_FRESH_SECONDS):
                return await asyncio.shield(asyncio.wrap_future(done))
        except TimeoutError:
            return False

    def run(self, stopped: Callable[[], bool], moved: Callable[[], object]) -> None:
        while not stopped():
            asks, sound, busy = self._await_asks(), False, bool(self._busy)
            with self._complaints.about("The gateway cannot follow the journal"):
                sound = self._follow([tracks for tracks, _ in asks], moved)
            for _, done in asks:
                done.set_result(sound)
            if not sound or self._store.remote:
                time.sleep(0.1 if asks or busy else 0.0)

    def _await_asks(self) -> list[tuple[Collection[str], Future[bool]]]:
        asks = []
        with suppress(Empty):
            asks.append(self._asks.get(timeout=_QUICK_SECONDS if self._busy else 2 * self._store.tick))
            while True:
                asks.append(self._asks.get_nowait())
        return asks

    def _follow(self, asked: list[Collection[str]], moved: Callable[[], object]) -> bool:
        catalog, now, heads = self._catalog, time.monotonic(), {}
        if looks := bool(asked or now >= self._look_at):
            heads, self._look_at = self._heads.look(), now + self._store.tick
        probes = {track for tracks in asked for track in tracks}
        if not all(asked):
            probes.update(track.name for track in Track.all(self._journal))
        for name in islice(probes, 16 if self._store.remote else 1024):  # the leases must do for the rest
            heads[name] = Track(self._journal, name).head(max(heads.get(name, 0), catalog.head(name)))
        self._busy = {
            name: at for name, at in list(self._busy.items())[-_BUSY_TRACKS:] if now < at + _BUSY_SECONDS
        }
        for name in self._busy:
            track, head = catalog.indexes[name].track, catalog.head(name)
            if self._store.exists(track.segment(head + 1)):
                heads[name] = max(heads.get(name, 0), head + 1)
        behind = {name: head for name, head in heads.items() if head > catalog.head(name)}
        for name, head in behind.items():
            with self._complaints.about(f"The gateway cannot follow {name}"):
                catalog.advance(name, head)
                if not self._store.remote:
                    self._busy.pop(name, None)
                    self._busy[name] = now
        try:
            catalog.place()
            if looks and (tick := catalog.tick(catch_up=bool(asked))) != self._tick:
                self._tick = tick
                moved()
        finally:
            if behind:
                moved()
        return all(catalog.head(name) >= head for name, head in behind.items() if name in probes)
