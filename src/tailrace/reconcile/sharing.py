"""One connection for all the small reads of a task, since logging in costs more than such a read."""

from __future__ import annotations

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from contextvars import ContextVar

from tailrace.capture.feed import Feed
from tailrace.model.source import Partition

_idle: ContextVar[dict[Feed, tuple[Partition, ExitStack]]] = ContextVar("idle")


@contextmanager
def sharing() -> Iterator[None]:
    """Within this, and in this thread, `connected` leaves its partition open for the next."""
    token = _idle.set({})
    try:
        yield
    finally:
        for _, closer in _idle.get().values():
            closer.close()
        _idle.reset(token)


@contextmanager
def connected(feed: Feed) -> Iterator[Partition]:
    """A partition is used again only after a read that ended well."""
    idle = _idle.get(None)
    partition, closer = idle.pop(feed) if idle and feed in idle else (None, ExitStack())
    with closer:
        partition = partition or closer.enter_context(feed.connect())
        yield partition
        if idle is not None:
            idle[feed] = (partition, closer.pop_all())
