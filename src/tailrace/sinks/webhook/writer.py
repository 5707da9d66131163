"""Cuts messages into batches, and narrows a refused batch down to the record that is at fault."""

from __future__ import annotations

import json
import time
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.formats.lines import offsets_of
from tailrace.model.stream import Messages, Registry
from tailrace.sinks.remote.http import Answer, Endpoint

COMMIT_SECONDS = 2.0
_OPENING, _CLOSING = b'{"messages":[', b"]}"
_TOO_LARGE = 413
_ABOUT_THE_BODY = (400, _TOO_LARGE, 422)
_BINARY = pa.large_binary()


@dataclass(slots=True)
class _Queued:
    messages: Messages
    rows: NDArray[np.int64]  # of `messages`, one for each item
    items: pa.Array  # JSON, each with a comma after it
    sent: int = 0

    @property
    def offsets(self) -> NDArray[np.int64]:
        """Where each item that is not yet acknowledged starts, and where the last one ends."""
        return offsets_of(self.items)[self.sent :]


class WebhookWriter:
    """One batch is in flight at a time, so what the receiver has acknowledged is always a prefix."""

    registry: Registry | None = None

    def __init__(self, endpoint: Endpoint, post: Callable[[bytes], Answer], count: int, size: int) -> None:
        self._endpoint, self._post = endpoint, post
        self._most = count
        self._room = self._usual_room = size - len(_OPENING + _CLOSING) + 1  # the last comma is dropped
        self._queue: deque[_Queued] = deque()
        self._count = self._size = 0  # of what is queued
        self._committed = time.monotonic()
        # The last `Messages` of which any were acknowledged, and those items.
        self._at: tuple[int, ...] | None = None
        self._acknowledged: list[pa.Array] = []
        self._replaying = False

    def claim(self) -> bytes | None:
        return None

    def write(self, messages: Messages) -> None:
        if not len(messages.records):
            return
        items, rows = _items(messages), np.arange(len(messages.records))
        if self._replaying and self._at is not None and messages.at <= self._at:
            if messages.at < self._at:
                return
            known = pc.is_in(items, pa.concat_arrays(self._acknowledged))
            rows = rows[~known.to_numpy(zero_copy_only=False)]
            if not len(items := items.take(rows)):
                return
        self._queue.append(queued := _Queued(messages, rows, items))
        self._count += len(items)
        self._size += int(queued.offsets[-1] - queued.offsets[0])
        while self._count >= self._most or self._size >= self._room:
            self._send(self._most)

    def due(self, whole: bool) -> bool:
        return time.monotonic() - self._committed >= COMMIT_SECONDS

    def commit(self, mark: bytes) -> None:
        while self._queue:
            self._send(self._most)
        self._committed = time.monotonic()

    def abort(self) -> None:
        self._queue.clear()
        self._count = self._size = 0
        self._room = self._usual_room  # it was the refused record that was too large
        self._replaying = True

    def close(self) -> None:
        self._endpoint.close()

    def _send(self, most: int) -> None:
        """Have the first items of the queue acknowledged: at least one, and at most so many."""
        while True:
            body, count = self._batch(most)
            answer = self._post(body)
            if 200 <= answer.status < 300:
                self._pass(count)
                return
            if answer.status not in _ABOUT_THE_BODY:
                raise self._endpoint.failure(answer)
            if count == 1:
                first = self._queue[0]
                remedy = "Raise its limit." if answer.status == _TOO_LARGE else "Make it accept the message."
                raise first.messages.refusal(
                    int(first.rows[first.sent]), self._endpoint.words(answer), remedy
                )
            if answer.status == _TOO_LARGE:
                self._room = len(body) // 2
            most = (count + 1) // 2

    def _batch(self, most: int) -> tuple[bytes, int]:
        parts: list[memoryview] = []
        count = size = 0
        for queued in self._queue:
            offsets = queued.offsets
            fit = int(np.searchsorted(offsets, offsets[0] + self._room - size, "right")) - 1
            if taken := min(max(fit, 0 if count else 1), most - count):
                parts.append(memoryview(queued.items.buffers()[2])[offsets[0] : offsets[taken]])
                count, size = count + taken, size + len(parts[-1])
            if taken < len(offsets) - 1:
                break
        return b"".join([_OPENING, *parts[:-1], parts[-1][:-1], _CLOSING]), count

    def _pass(self, count: int) -> None:
        self._count -= count
        while count:
            first = self._queue[0]
            offsets = first.offsets
            taken = min(count, len(offsets) - 1)
            if first.messages.at != self._at:
                self._at, self._acknowledged = first.messages.at, []
            self._acknowledged.append(first.items.slice(first.sent, taken))
            self._size -= int(offsets[taken] - offsets[0])
            first.sent += taken
            count -= taken
            if first.sent == len(first.items):
                self._queue.popleft()


def _items(messages: Messages) -> pa.Array:
    records, stretch = messages.records, messages.stretch
    openings = (
        [json.dumps(f"{stretch.track}:{each.table}:")[:-1] for each in stretch.strands] if stretch else []
    )
    of_strand = pa.array(openings, _BINARY).take(records["strand"]) if stretch else pa.scalar(None, _BINARY)
    ids = _joined(of_strand, records["number"].cast(pa.large_string()).cast(_BINARY), b'"')
    topics = records["topic"].combine_chunks().dictionary_encode()
    quoted = pa.array(map(json.dumps, topics.dictionary.to_pylist()), _BINARY).take(topics.indices)
    ids, keys, values = (pc.fill_null(each, b"null") for each in (ids, records["key"], records["value"]))
    items = _joined(b'{"id":', ids, b',"topic":', quoted, b',"key":', keys, b',"value":', values, b"},")
    return items.combine_chunks()


def _joined(*parts: bytes | pa.Array | pa.ChunkedArray | pa.Scalar) -> pa.ChunkedArray:
    """NULL where any part is."""
    given = (pa.scalar(part, _BINARY) if isinstance(part, bytes) else part for part in (*parts, b""))
    return pc.binary_join_element_wise(*given)
