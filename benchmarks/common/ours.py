"""Timing Tailrace's capture of any source: the real task, in a process of its own, into a synced journal."""

from __future__ import annotations

import pickle
import sys
import time
from collections.abc import Iterable
from dataclasses import replace
from pathlib import Path
from typing import Self

import numpy as np

from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.tally import Tally, checksum, verify
from tailrace.capture.fleet import Fleet, Orders
from tailrace.journal import Journal
from tailrace.journal.records import Piece
from tailrace.journal.track import Track
from tailrace.model.changes import Op, as_rows
from tailrace.model.spec import Selection, SourceSpec

_PATIENCE = 600.0


class Capture:
    """Entering notes the log's end. Each `read` takes the changes to `table` made since the one before."""

    name = "Tailrace capture, without Spark"

    def __init__(self, folder: Path, url: str, table: str) -> None:
        journal = Journal.open(folder / "journal", create=True)
        spec = SourceSpec("main", url, tables=Selection((table,)), snapshot="never", owner=journal.id)
        (feed,) = Fleet(journal, Orders([spec])).discover(spec)
        (folder / "feed.pickle").write_bytes(pickle.dumps(feed))
        command = [sys.executable, "-m", "benchmarks.common.capturer", str(folder / "feed.pickle")]
        self._child = Child(self.name, command, folder / "capture.log")
        self._track = feed.track

    def __enter__(self) -> Self:
        self._child.__enter__()
        try:
            self._start()
            deadline = time.monotonic() + _PATIENCE
            while not any(state.status == "live" for state in self._track.state().tables.values()):
                self._pause(deadline)
            self._stop()
        except BaseException:
            self._child.__exit__()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self._child.__exit__()

    def read(self, expected: Tally) -> Usage:
        """From the opening of the log until the last change is in the journal. The result is verified."""
        seen, images = self._track.head(), 0
        pieces: list[Piece] = []
        started = self._start()
        with Meter(self._child.pid) as meter:
            deadline = time.monotonic() + _PATIENCE
            while images < expected.images:
                self._pause(deadline)
                for footer in self._track.footers(seen, self._track.head(seen)):
                    pieces += footer.delivered()
                    images += sum(piece.rows for piece in footer.delivered())
                    seen = footer.sequence
            seconds = time.time() - started
        self._stop()
        pieces += [p for footer in self._track.footers(seen, self._track.head()) for p in footer.delivered()]
        verify(self.name, tally(self._track, pieces), expected)
        return replace(meter.usage, seconds=seconds)

    def _start(self) -> float:
        self._child.tell("start")
        return float(self._child.expect("started", _PATIENCE)[0])

    def _stop(self) -> None:
        self._child.tell("stop")
        self._child.expect("stopped", _PATIENCE)

    def _pause(self, deadline: float) -> None:
        if self._child.heard("started", 0.005):
            raise self._child.failure("had to reconnect")
        if time.monotonic() > deadline:
            raise self._child.failure(f"had not delivered everything after {_PATIENCE:g} seconds")


def tally(track: Track, pieces: Iterable[Piece]) -> Tally:
    total = Tally()
    for piece in pieces:
        if piece.rows:
            images = track.images(piece)
            ops, rows = images["op"].to_numpy(), as_rows(images, track.journal.schema(piece.schema))
            inserts, updates, deletes = (int(np.sum(ops == op)) for op in (Op.INSERT, Op.AFTER, Op.DELETE))
            net = checksum(rows.filter(ops > 0)) - checksum(rows.filter(ops < 0))
            total += Tally(inserts, updates, deletes, net)
    return total
