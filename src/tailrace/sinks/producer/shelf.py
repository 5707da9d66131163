"""The transactions that have been written since the last flush, in memory or else in a temporary file."""

from __future__ import annotations

import pickle
import tempfile
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import lru_cache
from typing import IO, Any

from tailrace.model.errors import Unavailable
from tailrace.model.producer import Change, Message
from tailrace.sinks.producer.changes import BLOCK, Run, Span, message

MEMORY_BYTES = 64 << 20


class Shelf:
    def __init__(self) -> None:
        self.size = 0
        self._runs: list[Run | int] = []  # or where it is in the file
        self._file: IO[bytes] | None = None
        self._lock = threading.Lock()  # a producer may read in threads of its own
        self._cleared = False
        # Many small transactions share a block, and many blocks a run.
        self._load = lru_cache(1)(self._read)
        self.raw_changes = lru_cache(2)(lambda index, block: self.run(index).raw_changes(block))
        self.raw_records = lru_cache(2)(lambda index, block: self.run(index).raw_records(block))

    def add(self, run: Run) -> int:
        self._runs.append(run if self.size < MEMORY_BYTES else self._spool(run))
        self.size += run.size
        return len(self._runs) - 1

    def run(self, index: int) -> Run:
        self.check()
        kept = self._runs[index]
        return kept if isinstance(kept, Run) else self._load(kept)

    def check(self) -> None:
        if self._cleared:
            raise RuntimeError("a transaction cannot be read after the flush that followed it")

    def clear(self) -> None:
        self._cleared, self._runs = True, []
        for cache in (self._load, self.raw_changes, self.raw_records):
            cache.cache_clear()
        if self._file:
            self._file.close()

    def _spool(self, run: Run) -> int:
        try:
            with self._lock:
                # It has no name, so nothing is left after a crash. Unbuffered, it cannot fail at its close.
                self._file = self._file or tempfile.TemporaryFile(buffering=0)  # noqa: SIM115
                start, rest = self._file.seek(0, 2), memoryview(pickle.dumps(run, 5))
                while rest:
                    rest = rest[self._file.write(rest) :]
                return start
        except OSError as error:
            raise Unavailable(
                f"Cannot keep a large transaction in {tempfile.gettempdir()}: {error.strerror}",
                "Free some space there, or set TMPDIR.",
            ) from None

    def _read(self, start: int) -> Run:
        assert self._file is not None
        with self._lock:
            self._file.seek(start)
            run: Run = pickle.load(self._file)
        return run


@dataclass(slots=True, eq=False)
class Shelved:
    """A `Transaction`."""

    id: str | None
    commit_time: datetime
    source: str
    snapshot: bool
    shelf: Shelf = field(repr=False)
    spans: list[tuple[int, Span]] = field(default_factory=list, repr=False)

    def __len__(self) -> int:
        return sum(len(span.changes) for _, span in self.spans)

    def __iter__(self) -> Iterator[Change]:
        for index, span in self.spans:
            for raw in self._blocks(self.shelf.raw_changes, index, span.changes):
                yield from self.shelf.run(index).changes(raw)

    def messages(self) -> Iterator[Message]:
        for index, span in self.spans:
            for raw in self._blocks(self.shelf.raw_records, index, span.records):
                yield from map(message, raw)

    def _blocks(self, made: Callable[[int, int], list[Any]], index: int, rows: range) -> Iterator[list[Any]]:
        self.shelf.check()
        for start in range(rows.start - rows.start % BLOCK, rows.stop if rows else 0, BLOCK):
            yield made(index, start // BLOCK)[max(0, rows.start - start) : rows.stop - start]
