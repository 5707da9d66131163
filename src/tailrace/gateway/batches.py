"""Kafka's record batches. Records are framed once, and each fetch puts its own header on those it takes."""

from __future__ import annotations

import struct
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
from crc32c import crc32c
from numpy.typing import NDArray

from tailrace.formats.lines import offsets_of
from tailrace.gateway._records import Cells, frame
from tailrace.model.stream import Refused

_UNCHECKED, _CHECKED = struct.Struct(">qiibI"), struct.Struct(">hiqqqhii")
HEADER_BYTES = _UNCHECKED.size + _CHECKED.size
_APPEND_TIME, _TRANSACTIONAL, _CONTROL = 0x08, 0x10, 0x20
# One record, whose key says "commit" and whose value gives a coordinator's epoch of 0.
_COMMIT = bytes([32, 0, 0, 0, 8, 0, 0, 0, 1, 12, 0, 0, 0, 0, 0, 0, 0])
_NONE = np.zeros(0, np.int64)


@dataclass(frozen=True, slots=True)
class Run:
    """A partition's next records, if there are any. The run after it has none below `stop`."""

    stop: int
    time: int  # in milliseconds
    offsets: NDArray[np.int64] = field(default_factory=lambda: _NONE)
    data: bytes = b""
    bounds: NDArray[np.int64] = field(default_factory=lambda: _NONE)
    base: int = 0  # from which the records in `data` count their offsets
    refusal: Refused | None = None  # of what lies at `stop`

    @classmethod
    def of(cls, records: pa.Table, offsets: NDArray[np.int64], stop: int, time: int) -> Run:
        if not len(records):
            return cls(stop, time)
        assert offsets[-1] < stop and np.all(offsets[1:] > offsets[:-1]), "offsets must rise"
        lists = records["headers"].combine_chunks()
        names, contents = map(_cells, lists.values.flatten())
        keys, values = (_cells(records[name].combine_chunks()) for name in ("key", "value"))
        headers = np.frombuffer(lists.buffers()[1], np.int32, len(lists) + 1, 4 * lists.offset)
        data, bounds = frame(offsets - offsets[0], keys, values, headers.astype(np.int64), names, contents)
        return cls(stop, time, offsets, data, bounds, int(offsets[0]))

    def part(self, numbers: range, time: int) -> Run:
        """A copy, so that it keeps nothing else in memory."""
        first, stop = np.searchsorted(self.offsets, [numbers.start, numbers.stop]).tolist()
        if first == stop:
            return Run(numbers.stop, time)
        bounds = self.bounds[first : stop + 1]
        data = self.data[bounds[0] : bounds[-1]]
        return Run(numbers.stop, time, self.offsets[first:stop].copy(), data, bounds - bounds[0], self.base)

    @property
    def weight(self) -> int:
        return 1000 + len(self.data) + self.offsets.nbytes + self.bounds.nbytes

    def fitting(self, offset: int, room: int, at_least_one: bool) -> range:
        """The records from `offset` on whose batch fits in `room` bytes."""
        first = int(np.searchsorted(self.offsets, offset))
        if first == len(self.offsets):
            return range(first, first)
        stop = int(np.searchsorted(self.bounds, self.bounds[first] + room - HEADER_BYTES, "right")) - 1
        return range(first, max(stop, first + at_least_one))

    def batch(self, records: range) -> list[bytes | memoryview]:
        """It starts at `base`, as if the records before these had been compacted away."""
        last = int(self.offsets[records[-1]])
        body = memoryview(self.data)[self.bounds[records.start] : self.bounds[records.stop]]
        return [_header(self.base, last, self.time, len(records), body), body]


def emptied(offset: int, time: int) -> bytes:
    """A batch with no record, as compaction leaves. Clients go on fetching after it."""
    return _header(offset, offset, time, 0, b"")


def marker(offset: int, time: int) -> bytes:
    """A transaction's commit marker. Unlike `emptied`, it moves librdkafka's `position` too.

    But when librdkafka closes, it commits past each marker that it has fetched, over unread records as well.
    """
    return _header(offset, offset, time, 1, _COMMIT, control=True) + _COMMIT


def _header(
    base: int, last: int, time: int, count: int, body: bytes | memoryview, control: bool = False
) -> bytes:
    attributes, producer = (_TRANSACTIONAL | _CONTROL, 0) if control else (_APPEND_TIME, -1)
    checked = _CHECKED.pack(attributes, last - base, time, time, producer, producer, -1, count)
    return (
        _UNCHECKED.pack(base, HEADER_BYTES - 12 + len(body), -1, 2, crc32c(body, crc32c(checked))) + checked
    )


def _cells(array: pa.Array) -> Cells:
    if not len(array):
        return Cells(_NONE, _NONE, memoryview(b""))
    array = array.cast(pa.large_binary())
    bounds, data = offsets_of(array), array.buffers()[2]
    lengths = np.diff(bounds)
    if array.null_count:
        lengths[array.is_null().to_numpy(zero_copy_only=False)] = -1
    return Cells(bounds[:-1], lengths, memoryview(data or b"").cast("B"))
