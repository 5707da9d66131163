"""What this process has lately read from an object store, for its other readers of the same track."""

from __future__ import annotations

import threading
from collections.abc import Hashable


class Recent:
    """Bytes that never change, up to a total size. The oldest go first."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self._size = capacity, 0
        self._items: dict[Hashable, bytes] = {}
        self._lock = threading.Lock()

    def get(self, key: Hashable) -> bytes | None:
        return self._items.get(key)

    def put(self, key: Hashable, data: bytes) -> None:
        with self._lock:
            if key not in self._items and len(data) <= self._capacity // 4:
                self._items[key] = data
                self._size += len(data)
                while self._size > self._capacity:
                    self._size -= len(self._items.pop(next(iter(self._items))))
