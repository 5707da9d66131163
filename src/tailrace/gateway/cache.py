"""What has been read and encoded, for all consumers, up to a total weight."""

from __future__ import annotations

import threading
from collections import OrderedDict
from collections.abc import Callable, Hashable
from typing import Any, Protocol, TypeVar
from weakref import WeakValueDictionary

from tailrace.model.errors import Unavailable

_PATIENCE = 2.0


class Busy(Unavailable):
    """Another thread is making it. Clients that keep asking must not tie up all the others."""


class Weighed(Protocol):
    @property
    def weight(self) -> int:
        """About its bytes in memory."""


W = TypeVar("W", bound=Weighed)


class Cache:
    """The least lately used go first. The newest stays whatever it weighs, or each use would make it."""

    def __init__(self, capacity: int) -> None:
        self._capacity, self.weight = capacity, 0
        self._items: OrderedDict[Hashable, tuple[Any, int]] = OrderedDict()
        self._lock = threading.Lock()
        self._making: WeakValueDictionary[Hashable, threading.Lock] = WeakValueDictionary()

    def get(self, key: Hashable, make: Callable[[], W]) -> W:
        """Threads that ask for the same thing wait for the one that makes it."""
        found: W | None = self.find(key)
        if found is not None:
            return found
        with self._lock:
            making = self._making.setdefault(key, threading.Lock())
        if not making.acquire(timeout=_PATIENCE):
            raise Busy("The gateway is still reading that part of the journal")
        try:
            found = self.find(key)
            if found is None:
                self.put(key, found := make())
            return found
        finally:
            making.release()

    def find(self, key: Hashable) -> Any:
        with self._lock:
            if key not in self._items:
                return None
            self._items.move_to_end(key)
            return self._items[key][0]

    def put(self, key: Hashable, item: Weighed) -> None:
        weight = item.weight
        with self._lock:
            self.weight += weight - self._items.pop(key, (None, 0))[1]
            self._items[key] = item, weight
            while self.weight > self._capacity and len(self._items) > 1:
                self.weight -= self._items.popitem(last=False)[1][1]
