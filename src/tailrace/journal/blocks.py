"""A file of rows that are sorted by their first column, read a few blocks at a time."""

from __future__ import annotations

import mmap
import tempfile
import threading
from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from zlib_ng.zlib_ng import crc32

from tailrace.journal import codec
from tailrace.journal.records import Blob
from tailrace.journal.segment import read_blob
from tailrace.journal.store import Store

Places = NDArray[np.uint64]

_BLOCK_BYTES = 32 << 10
_ENTRY = np.dtype([("low", "<u8"), ("high", "<u8"), ("start", "<u8"), ("length", "<u4"), ("crc", "<u4")])
_RANGED_READS = 4  # beyond so many, a file is fetched whole
_COPIED_BYTES = 4 << 30
_COPIED_FILES = 256
_copies: dict[tuple[Store, str], pa.Buffer] = {}  # least recently used first
_copying = threading.Lock()


@dataclass(frozen=True, slots=True)
class Blocks:
    directory: Blob  # it follows the last block
    rows: int
    low: int
    high: int

    @classmethod
    def write(cls, store: Store, name: str, rows: pa.Table) -> Blocks:
        places = rows.column(0).to_numpy()
        batches = rows.to_batches(max(1, _BLOCK_BYTES * len(rows) // max(1, rows.nbytes)))
        chunks, entries, row, start = [], [], 0, 0
        for batch in filter(len, batches):
            chunks.append(data := memoryview(batch.serialize()))
            entries.append((places[row], places[row + len(batch) - 1], start, len(data), crc32(data)))
            row, start = row + len(batch), start + len(data)
        directory = np.array(entries, _ENTRY).tobytes()
        store.upload(name, [*chunks, directory])
        blob = Blob(name, start, len(directory), crc32(directory))
        return cls(blob, len(rows), int(places[0]), int(places[-1]))

    @property
    def file(self) -> str:
        return self.directory.file

    @property
    def size(self) -> int:
        return self.directory.start

    def entries(self, store: Store) -> NDArray[np.void]:
        return _directory(store, self.directory)

    def touched(self, store: Store, lows: Places, highs: Places) -> NDArray[np.void]:
        """The entries of the blocks that may have rows in some ranges, which are sorted and apart."""
        if not len(lows) or self.high < int(lows[0]) or int(highs[-1]) < self.low:
            return np.empty(0, _ENTRY)
        entries = self.entries(store)
        return entries[_within(entries["low"], entries["high"], lows, highs)]

    def read(self, store: Store, schema: pa.Schema, lows: Places, highs: Places) -> pa.Table:
        """The rows in those ranges, whose ends count."""
        entries = self.touched(store, lows, highs)
        batches = [pa.ipc.read_record_batch(data, schema) for data in self._blocks(store, entries)]
        rows = pa.Table.from_batches(batches, schema).combine_chunks()
        places = rows.column(0).to_numpy()
        return rows.filter(_within(places, places, lows, highs))

    def _blocks(self, store: Store, entries: NDArray[np.void]) -> Iterator[pa.Buffer]:
        if not len(entries):
            return
        ends = entries["start"] + entries["length"]
        spans = np.split(entries, np.flatnonzero(entries["start"][1:] != ends[:-1]) + 1)
        try:
            whole = len(spans) > _RANGED_READS or (store, self.file) in _copies
            for span in [entries] if whole else spans:
                first = 0 if whole else int(span["start"][0])
                size = int(span["length"].sum())
                data = (
                    _mapped(store, self.file) if whole else pa.py_buffer(store.read(self.file, first, size))
                )
                for _, _, start, length, crc in span.tolist():
                    if crc32(block := data[start - first : start - first + length]) != crc:
                        _copies.pop((store, self.file), None)
                        raise codec.damaged(store, self.file, f"the data at byte {start} fails its checksum")
                    yield block
        except FileNotFoundError:
            raise codec.damaged(store, self.file, "it is missing") from None


def _within(starts: Places, ends: Places, lows: Places, highs: Places) -> NDArray[np.bool_]:
    return np.searchsorted(highs, starts, "left") < np.searchsorted(lows, ends, "right")


@lru_cache(maxsize=1024)
def _directory(store: Store, blob: Blob) -> NDArray[np.void]:
    return np.frombuffer(read_blob(store, blob), _ENTRY)


def _mapped(store: Store, name: str) -> pa.Buffer:
    if not store.remote:
        with pa.memory_map(f"{store.root}/{name}") as file:
            return file.read_buffer()
    with _copying:
        if (copy := _copies.pop((store, name), None)) is None:
            # A file without a name leaves nothing behind, however the process ends.
            with tempfile.TemporaryFile() as file:
                file.write(store.read(name))
                file.flush()
                copy = pa.py_buffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ))
        while len(_copies) >= _COPIED_FILES or sum(map(len, _copies.values())) > _COPIED_BYTES:
            del _copies[next(iter(_copies))]
        _copies[store, name] = copy
        return copy
