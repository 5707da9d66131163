"""The capture task. The same code runs on a Spark executor and under `tailrace capture`."""

from __future__ import annotations

import ctypes
import platform
import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import closing

from tailrace.capture.feed import Feed
from tailrace.capture.scribe import Scribe
from tailrace.journal.duty import serve
from tailrace.journal.lease import Lease
from tailrace.journal.requests import Request, inbox
from tailrace.model.events import Position, Step

_POLL_SECONDS = 0.05
# A log that moves only for tables that are not captured is noted this often, or when someone asks.
_IDLE_SECONDS = 5.0
_TRIM_THRESHOLD, _MMAP_THRESHOLD = -1, -3  # options of mallopt


def capture(feed: Feed, stopped: Callable[[], bool]) -> None:
    """Follow a partition until `stopped`, standing by while another instance does, and reconnecting."""
    _reuse_freed_memory()
    serve(lambda: feed.lease("capture"), lambda lease: _follow(feed, lease, stopped), stopped)


def _reuse_freed_memory() -> None:
    """Otherwise glibc hands each step's columns back to the kernel, and faults the next ones in again."""
    if platform.system() == "Linux" and (mallopt := getattr(ctypes.CDLL(None), "mallopt", None)):
        mallopt(_TRIM_THRESHOLD, 48 << 20)
        mallopt(_MMAP_THRESHOLD, 32 << 20)


def _follow(feed: Feed, lease: Lease, stopped: Callable[[], bool]) -> None:
    requests = inbox(feed.track)
    with feed.connect() as partition:
        if lease.error:
            partition.end()  # while the server is down, do not fill the journal with takeovers
        scribe = Scribe(feed.track, snapshots=feed.source.snapshot != "never")

        def write(step: Step, asked: dict[str, Request]) -> Position:
            scribe.write(step, asked.values())
            requests.remove(asked)
            return step.position

        # One segment is compressed and synced while the next is decoded.
        with closing(partition.follow(scribe.bookmark())) as log, ThreadPoolExecutor(1) as background:
            writing: Future[Position] | None = None
            stored, stored_at = None, 0.0
            while not stopped() and not lease.lost:
                step = log.poll(_POLL_SECONDS)
                if writing is not None:
                    log.acknowledge(writing.result())
                    writing = None
                lease.lag = step.lag
                lease.failing(None)
                asked = requests.pending()
                moved = step.position != stored and time.monotonic() > stored_at + _IDLE_SECONDS
                if step.events or asked or moved or stored is None:
                    writing = background.submit(write, step, asked)
                    stored, stored_at = step.position, time.monotonic()
            if writing is not None:
                log.acknowledge(writing.result())
