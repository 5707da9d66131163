"""Bounded, process-wide memory of things that never change. Spark reuses its Python workers."""

from __future__ import annotations

import random
import threading
from collections.abc import Hashable
from itertools import islice
from typing import Generic, TypeVar

T = TypeVar("T")


class Cache(Generic[T]):
    """Evicts at random: batches scan files in one order, so LRU would always miss once they outgrow it."""

    def __init__(self, capacity: int) -> None:
        self._capacity = capacity
        self._weight = 0
        self._items: dict[Hashable, tuple[T, int]] = {}
        self._lock = threading.RLock()
        self._random = random.Random()

    def get(self, key: Hashable) -> T | None:
        item = self._items.get(key)
        return item[0] if item else None

    def put(self, key: Hashable, value: T, weight: int) -> T:
        weight = max(weight, self._capacity // 4096)  # which also bounds the number of items
        with self._lock:
            self.forget(key)
            if weight <= self._capacity:
                while self._weight + weight > self._capacity:
                    self.forget(next(islice(self._items, self._random.randrange(len(self._items)), None)))
                self._items[key] = value, weight
                self._weight += weight
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            if item := self._items.pop(key, None):
                self._weight -= item[1]
