"""Lag with no heartbeat table. vtgate's heartbeats say nothing of its tablets, so we ask where they are."""

from __future__ import annotations

import threading
import time
from contextlib import suppress

from tailrace.model.errors import TailraceError
from tailrace.model.events import Position
from tailrace.sources.vitess.keyspace import Keyspace
from tailrace.sources.vitess.position import Gtids, reached


class Lag:
    """Times how long a mark stays ahead of the stream. Marks are taken aside: a shard may be slow."""

    def __init__(self, keyspace: Keyspace) -> None:
        self._keyspace = keyspace
        self._behind_since: float | None = None
        self._caught_up = False
        self._mark: Gtids | None = None
        self._probe()

    def at(self, position: Position, delay: float) -> float | None:
        """`delay` is how old the last transaction was when it was sent."""
        now, busy = time.monotonic(), self._thread.is_alive()
        mark = self._mark
        if mark is not None and reached(position, mark):
            self._behind_since, self._caught_up = None, True
        elif not busy or now - self._asked > 1:
            self._behind_since = self._behind_since or self._asked
        waiting = mark is not None and self._behind_since is not None
        if not (busy or waiting) and now - self._asked > max(1, len(position["shards"]) / 20):
            self._probe()
        if self._behind_since is not None:
            return max(now - self._behind_since, delay if waiting else 0)
        return 0.0 if self._caught_up else None

    def _probe(self) -> None:
        def ask() -> None:
            with suppress(TailraceError, ValueError):  # grpcio's error for a channel closed meanwhile
                self._mark = self._keyspace.end()

        self._mark = None
        self._asked = time.monotonic()
        self._thread = threading.Thread(target=ask, daemon=True)
        self._thread.start()
