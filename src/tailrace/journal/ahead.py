"""Completing a table's pieces many at a time, for readers that ask for them one by one.

One search of the table's history costs about as much for a few rows as for very many. So a reader that has
fallen behind gets faster, and catches up.
"""

from __future__ import annotations

import threading
import time
from itertools import takewhile

import pyarrow as pa

from tailrace.journal import fill
from tailrace.journal.history import History
from tailrace.journal.records import Piece
from tailrace.journal.track import Track

_RUN_BYTES = 32 << 20
_KEPT_BYTES = 256 << 20
_KEPT_SECONDS = 120.0


class _Ready:
    """What has not been asked for yet. When it is full, runs get shorter: evicting would repeat work."""

    def __init__(self) -> None:
        self._images: dict[tuple[Track, Piece], tuple[pa.Table, int, float]] = {}
        self._size = 0
        self._lock = threading.Lock()

    def take(self, track: Track, piece: Piece) -> pa.Table | None:
        with self._lock:
            return self._remove((track, piece))

    def put(self, track: Track, piece: Piece, images: pa.Table) -> None:
        with self._lock:
            self._remove((track, piece))
            self._images[track, piece] = images, (size := images.nbytes), time.monotonic()
            self._size += size

    def room(self) -> int:
        with self._lock:
            limit = time.monotonic() - _KEPT_SECONDS
            for key in list(takewhile(lambda key: self._images[key][2] < limit, self._images)):
                self._remove(key)
            return _KEPT_BYTES - self._size

    def _remove(self, key: tuple[Track, Piece]) -> pa.Table | None:
        images, size, _ = self._images.pop(key, (None, 0, 0))
        self._size -= size
        return images


_READY = _Ready()


def completed(track: Track, piece: Piece) -> pa.Table:
    """A delivered piece's images, the negative ones complete too."""
    if not (piece.partial and piece.rows):
        return track.images(piece)
    if (images := _READY.take(track, piece)) is not None:
        return images
    later = takewhile(
        lambda p: p.schema == piece.schema and p.blob, History.of(track, piece.table).following(piece)
    )
    run = next(fill.parts(later, min(_RUN_BYTES, _READY.room() // 4)))
    first, *others = fill.each_complete(track, run)
    for other, images in zip(run[1:], others, strict=True):
        if other.partial:
            _READY.put(track, other, images)
    return first
