"""Cutting a sequence by weight."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator
from typing import TypeVar

T = TypeVar("T")


def runs(items: Iterable[T], weight: Callable[[T], float], limit: float) -> Iterator[list[T]]:
    """Consecutive items, in lists that end once they weigh `limit`."""
    run: list[T] = []
    total = 0.0
    for item in items:
        run.append(item)
        total += weight(item)
        if total >= limit:
            yield run
            run, total = [], 0.0
    if run:
        yield run
