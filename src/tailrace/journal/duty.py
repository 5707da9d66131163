"""Doing a job under its lease: stand by while another holds it, and retry what may pass."""

from __future__ import annotations

import time
from collections.abc import Callable
from contextlib import suppress

from tailrace.journal.lease import Lease
from tailrace.model.errors import Fenced, Unavailable

_LONGEST_BACKOFF = 15.0


def pause(seconds: float, stopped: Callable[[], bool]) -> None:
    deadline = time.monotonic() + seconds
    while not stopped() and (left := deadline - time.monotonic()) > 0:
        time.sleep(min(left, 0.05))


def serve(new_lease: Callable[[], Lease], work: Callable[[Lease], None], stopped: Callable[[], bool]) -> None:
    """Run `work` until `stopped`. It should return once that is so, or its lease is lost."""
    while not stopped():
        lease = new_lease()
        with suppress(Unavailable):  # the journal's store is out of reach
            if lease.acquire():
                with lease:
                    _retry(lease, work, stopped)
        pause(max(0.25, 2 * lease.store.tick), stopped)


def _retry(lease: Lease, work: Callable[[Lease], None], stopped: Callable[[], bool]) -> None:
    backoff = 0.0
    while not stopped() and not lease.lost:
        try:
            work(lease)
        except Fenced:
            return
        except Unavailable as error:
            backoff = min(2 * backoff, _LONGEST_BACKOFF) if lease.error else 0.25
            lease.failing(error)
            pause(backoff, stopped)
