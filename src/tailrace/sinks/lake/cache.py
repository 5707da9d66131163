"""Bounded, process-wide memory of things that never change. Spark reuses its Python workers."""

from __future__ import annotations

import random
import threading
from collections.abc import Container, Hashable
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


class FileCache(Cache[T]):
    """What was read from tables' files. A key is a path, or a tuple that starts with one.

    Any process may replace a file, so each must `keep` only those of the version that it has loaded.
    """

    def __init__(self, capacity: int) -> None:
        super().__init__(capacity)
        self._folders: dict[str, set[Hashable]] = {}

    def put(self, key: Hashable, value: T, weight: int) -> T:
        with self._lock:
            super().put(key, value, weight)
            if key in self._items:
                self._folders.setdefault(_folder(key), set()).add(key)
        return value

    def forget(self, key: Hashable) -> None:
        with self._lock:
            if key in self._items:
                super().forget(key)
                self._folders[folder := _folder(key)].remove(key)
                if not self._folders[folder]:
                    del self._folders[folder]

    def keep(self, folder: str, paths: Container[str]) -> None:
        """Forget the folder's other files."""
        with self._lock:
            for key in [key for key in self._folders.get(folder, ()) if _path(key) not in paths]:
                self.forget(key)


def _path(key: Hashable) -> str:
    return str(key[0] if isinstance(key, tuple) else key)


def _folder(key: Hashable) -> str:
    return _path(key).rpartition("/")[0]
