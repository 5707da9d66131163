"""One tick's messages, made once and read in any order. A first tick may hold more than memory does."""

from __future__ import annotations

import threading
import weakref
from collections.abc import Iterable
from tempfile import SpooledTemporaryFile

import pyarrow as pa

from tailrace.formats.encoder import ranked
from tailrace.model.stream import Refused

_MEMORY_BYTES = 1 << 20  # also what one in a file weighs, which bounds the number of files


class Spool:
    def __init__(self, values: Iterable[bytes], most: int) -> None:
        self._file = SpooledTemporaryFile(_MEMORY_BYTES)  # noqa: SIM115
        weakref.finalize(self, self._file.close)
        self._ends, self._lock = [0], threading.Lock()
        self.refusal: Refused | None = None  # of what would have come next
        try:
            for value in values:
                if len(self) == most:
                    raise Refused(f"one time has more than {most:,} messages")
                self._ends.append(self._ends[-1] + self._file.write(value))
        except Refused as refusal:
            self.refusal = refusal.with_traceback(None)

    def __len__(self) -> int:
        return len(self._ends) - 1

    @property
    def weight(self) -> int:
        return 1000 + min(self._ends[-1], _MEMORY_BYTES) + 40 * len(self)

    def record(self, place: int) -> pa.Table:
        with self._lock:
            self._file.seek(self._ends[place])
            return ranked(1, value=[self._file.read(self._ends[place + 1] - self._ends[place])])
