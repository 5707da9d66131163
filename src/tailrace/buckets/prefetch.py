"""Overlapping requests, whose time is nearly all waiting."""

from __future__ import annotations

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import chain, islice
from typing import TypeVar

T = TypeVar("T")
R = TypeVar("R")


def prefetched(fetch: Callable[[T], R], items: Iterable[T], width: int = 16) -> Iterator[R]:
    """`map`, at most `width` items ahead of the consumer."""
    rest = iter(items)
    first = list(islice(rest, 2))
    if len(first) < 2:
        yield from map(fetch, first)
        return
    pool = ThreadPoolExecutor(width, "tailrace-prefetch")
    pending: deque[Future[R]] = deque()
    try:
        for item in chain(first, rest):
            pending.append(pool.submit(fetch, item))
            if len(pending) == width:
                yield pending.popleft().result()
        while pending:
            yield pending.popleft().result()
    finally:
        pool.shutdown(wait=False, cancel_futures=True)
