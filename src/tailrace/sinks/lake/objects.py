"""A lake's files in an object store, where a write is whole and durable once it is answered."""

from __future__ import annotations

import io
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager
from typing import Any

import pyarrow as pa

from tailrace import buckets
from tailrace.buckets import Bucket, Entry
from tailrace.buckets.bucket import PART_BYTES
from tailrace.sinks.lake.store import LOCAL, LocalStore, Missing, explained, is_local

BLOCK_BYTES = 1 << 20  # takes about as long to arrive as a request takes to start


class ObjectStore:
    """A `Store` that can also decide a race, like `LocalStore`. Paths are URLs."""

    @contextmanager
    def open(self, path: str) -> Iterator[Any]:
        bucket, key = _locate(path)
        with explained("read", path):
            tail, size = bucket.tail(key, BLOCK_BYTES)  # a small file, or a large one's footer
            whole = len(tail) == size
            with pa.BufferReader(tail) if whole else pa.PythonFile(_Ranges(path, tail, size), "r") as stream:
                yield stream

    @contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[Any]:
        bucket, key = _locate(path)
        stream = pa.BufferOutputStream()
        yield stream
        data = memoryview(stream.getvalue()).cast("B")
        bucket.upload(key, (data[start : start + PART_BYTES] for start in range(0, len(data), PART_BYTES)))

    def secure(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        for path, stamp in zip(paths, buckets.prefetched(self.stamp, paths), strict=True):
            if stamp is None:
                raise Missing(path)

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        bucket, key = _locate(folder)
        return ((f"{bucket.url}/{entry.key}", entry.written) for entry in bucket.below(key))

    def delete(self, path: str) -> None:
        bucket, key = _locate(path)
        bucket.delete(key)

    def names(self, folder: str) -> list[str]:
        bucket, key = _locate(folder)
        return bucket.children(key)

    def stamp(self, path: str) -> Hashable | None:
        bucket, key = _locate(path)
        entry = bucket.head(key)
        return entry and _stamp(entry)

    def stamps(self, folder: str, after: str) -> dict[str, Hashable]:
        """By path, of the files in a folder whose names sort after `after`."""
        bucket, key = _locate(folder)
        return {f"{bucket.url}/{entry.key}": _stamp(entry) for entry in bucket.below(key, f"{key}/{after}")}

    def publish(self, path: str, data: bytes | pa.Buffer) -> bool:
        bucket, key = _locate(path)
        return bucket.create(key, bytes(data))

    def replace(self, path: str, data: bytes) -> None:
        bucket, key = _locate(path)
        bucket.put(key, data)


OBJECTS = ObjectStore()


def store_of(path: str) -> LocalStore | ObjectStore:
    return LOCAL if is_local(path) else OBJECTS


def _locate(path: str) -> tuple[Bucket, str]:
    url, key = buckets.split(path)
    return Bucket(buckets.normalised(url)), key  # other engines may have put any URL in a table


def _stamp(entry: Entry) -> Hashable:
    return entry.tag, entry.size


class _Ranges(io.RawIOBase):
    """Reads a block at least, since Parquet's reader asks for a row group's columns one by one."""

    def __init__(self, path: str, tail: bytes, size: int) -> None:
        self._path, self._size, self._position = path, size, 0
        self._tail = self._block = size - len(tail), tail

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = offset + (0, self._position, self._size)[whence]
        return self._position

    def read(self, size: int = -1) -> bytes:
        start = self._position
        end = self._size if size < 0 else min(self._size, start + size)
        if end <= start:
            return b""
        first, data = self._tail if start >= self._tail[0] else self._block
        if start < first or end > first + len(data):
            bucket, key = _locate(self._path)
            with explained("read", self._path):
                first, data = self._block = start, bucket.read(key, start, max(end - start, BLOCK_BYTES))
        self._position = end
        return data[start - first : end - first]
