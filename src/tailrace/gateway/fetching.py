"""Fetch and ListOffsets. The event loop only waits: threads read and encode."""

from __future__ import annotations

import asyncio
import time
from collections.abc import Callable
from concurrent.futures import Executor
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from kafka.protocol.consumer import FetchResponse, ListOffsetsResponse

from tailrace.gateway import limits
from tailrace.gateway.batches import marker
from tailrace.gateway.broker import Caller
from tailrace.gateway.cache import Busy
from tailrace.gateway.catalog import Catalog
from tailrace.gateway.complaints import Complaints
from tailrace.gateway.follower import Follower
from tailrace.gateway.lanes import Company, Lane
from tailrace.gateway.wire import Code, Request

_LATEST, _EARLIEST = -1, -2
_GATHER_SECONDS = 0.25  # after which a fetch is answered with what it has
_PATIENCE = 10.0  # after which it is answered with nothing, before its client gives up. The work goes on
_MARKER_BYTES = len(marker(0, 0))


@dataclass(slots=True)
class _Want:
    asked: Any  # the request's partition
    lane: Lane | None
    code: Code


@dataclass(frozen=True, slots=True)
class _Got:
    records: bytes = b""
    code: Code = Code.NONE


class Fetcher:
    """`room` gives the bytes that one more answer may have."""

    def __init__(
        self,
        catalog: Catalog,
        follower: Follower,
        pool: Executor,
        complaints: Complaints,
        room: Callable[[], int],
    ) -> None:
        self._catalog, self._follower, self._pool = catalog, follower, pool
        self._complaints, self._room = complaints, room
        self._moved = asyncio.Event()

    def moved(self) -> None:
        self._moved.set()
        self._moved = asyncio.Event()

    async def fetch(self, request: Request, caller: Caller) -> Any:
        body, loop = request.body, asyncio.get_running_loop()
        deadline = loop.time() + min(body.max_wait_ms / 1000, limits.FETCH_SECONDS)
        asked = [(topic.topic, each.partition, each) for topic in body.topics for each in topic.partitions]
        wants = await self._wants(asked, caller, lambda each, lane: each.fetch_offset > lane.end)
        for want in wants:
            if want.lane and not want.code and not 0 <= want.asked.fetch_offset <= want.lane.end:
                want.code = Code.OFFSET_OUT_OF_RANGE
        hurry = any(want.code for want in wants)
        while True:
            moved, got, more = self._moved, dict[int, _Got](), False
            if due := [
                (i, w)
                for i, w in enumerate(wants)
                if w.lane and not w.code and w.asked.fetch_offset < w.lane.end
            ]:
                work = loop.run_in_executor(self._pool, self._gather, due, min(body.max_bytes, self._room()))
                with suppress(TimeoutError):
                    got, more = await asyncio.wait_for(work, _PATIENCE)
            if hurry or more or sum(len(each.records) for each in got.values()) >= body.min_bytes:
                break
            try:
                async with asyncio.timeout_at(deadline):
                    await moved.wait()
            except TimeoutError:
                break
            hurry = loop.time() >= deadline
        topic, answers = FetchResponse.FetchableTopicResponse, iter(enumerate(wants))

        def answer(place: int, want: _Want) -> Any:
            end, its = want.lane.end if want.lane else -1, got.get(place, _Got(code=want.code))
            return topic.PartitionData(
                partition_index=want.asked.partition,
                error_code=its.code,
                high_watermark=end,
                last_stable_offset=end,
                log_start_offset=min(0, end),
                records=its.records,
            )

        # With no session's id, each fetch names all its partitions, and so must each answer.
        return FetchResponse(
            responses=[
                topic(topic=each.topic, partitions=[answer(*next(answers)) for _ in each.partitions])
                for each in body.topics
            ]
        )

    async def list_offsets(self, request: Request, caller: Caller) -> Any:
        asked = [(t.name, each.partition_index, each) for t in request.body.topics for each in t.partitions]
        wants = await self._wants(asked, caller, lambda each, _: each.timestamp != _EARLIEST)
        if any(want.asked.timestamp >= 0 for want in wants):
            found = await asyncio.get_running_loop().run_in_executor(
                self._pool, list, map(self._offset, wants)
            )
        else:
            found = list(map(self._offset, wants))
        topic, answers = ListOffsetsResponse.ListOffsetsTopicResponse, iter(found)
        return ListOffsetsResponse(
            topics=[
                topic(name=each.name, partitions=[next(answers) for _ in each.partitions])
                for each in request.body.topics
            ]
        )

    async def _wants(
        self, asked: list[tuple[str, int, Any]], caller: Caller, doubtful: Callable[[Any, Lane], bool]
    ) -> list[_Want]:
        """What is unknown or `doubtful` is looked up in the journal itself."""
        seen = {topic: caller.viewer.sees(topic) for topic, _, _ in asked}
        doubts = {
            place: lane.label.track if lane else ""
            for place, (topic, partition, each) in enumerate(asked)
            if seen[topic] and (not (lane := self._catalog.lane(topic, partition)) or doubtful(each, lane))
        }
        tracks = set(doubts.values())
        sure = not doubts or await self._follower.fresh(() if "" in tracks else tracks)

        def want(place: int, topic: str, partition: int, each: Any) -> _Want:
            if not seen[topic]:
                return _Want(each, None, Code.TOPIC_AUTHORIZATION_FAILED)
            if place in doubts and not sure:
                return _Want(each, None, Code.KAFKA_STORAGE_ERROR)
            lane = self._catalog.lane(topic, partition)
            return _Want(each, lane, Code.NONE if lane else Code.UNKNOWN_TOPIC_OR_PARTITION)

        return [want(place, *each) for place, each in enumerate(asked)]

    def _offset(self, want: _Want) -> Any:
        code, when, (offset, time) = want.code, want.asked.timestamp, (-1, -1)
        if want.lane and when in (_LATEST, _EARLIEST):
            offset = want.lane.end if when == _LATEST else 0
        elif want.lane and when < 0:
            code = Code.UNSUPPORTED_VERSION
        elif want.lane:
            code = Code.KAFKA_STORAGE_ERROR
            with self._complaints.about(f"The gateway cannot search {_named(want.lane)}"):
                (offset, time), code = want.lane.seek(when) or (-1, -1), Code.NONE
        return ListOffsetsResponse.ListOffsetsTopicResponse.ListOffsetsPartitionResponse(
            partition_index=want.asked.partition_index, error_code=code, timestamp=time, offset=offset
        )

    def _gather(self, due: list[tuple[int, _Want]], room: int) -> tuple[dict[int, _Got], bool]:
        """By place in the request, and whether more was there to be had."""
        company = {(w.lane.label.track, w.lane.label.table): w.asked.fetch_offset for _, w in due if w.lane}
        deadline, got, size, more = time.monotonic() + _GATHER_SECONDS, dict[int, _Got](), 0, False
        for place, want in due:
            if size and (size >= room or time.monotonic() > deadline):
                return got, True
            assert want.lane is not None
            reading = _Reading(
                want.asked.fetch_offset, min(want.asked.partition_max_bytes, room - size), not size
            )
            failed = True
            with self._complaints.about(f"The gateway cannot read {_named(want.lane)}"):
                with suppress(Busy):
                    more |= reading.take(want.lane, company, deadline)
                failed = False
            if reading.stuck:
                self._complaints.say(f"The gateway has stopped {_named(want.lane)} at offset {reading.stuck}")
            # Records that were read go out first, and the next fetch meets the error.
            code = Code.KAFKA_STORAGE_ERROR if (failed or reading.stuck) and not reading.parts else Code.NONE
            got[place] = _Got(b"".join(reading.parts), code)
            size += len(got[place].records)
        return got, more


class _Reading:
    """One lane's share of an answer. The answer's first record is sent whatever its size."""

    def __init__(self, offset: int, room: int, first: bool) -> None:
        self._offset, self._room, self._first = offset, room, first
        self.parts: list[bytes | memoryview] = []
        self.stuck = ""

    def take(self, lane: Lane, company: Company, deadline: float) -> bool:
        """Whether there is more."""
        end = lane.end
        for run in lane.runs(self._offset, end, company):
            records = run.fitting(self._offset, self._room, self._first and not self.parts)
            if records:
                self.parts += (batch := run.batch(records))
                self._room -= sum(map(len, batch))
                self._offset = int(run.offsets[records[-1]]) + 1
            if records.stop < len(run.offsets):
                return True
            if run.refusal:
                self.stuck = f"{run.stop}: {run.refusal}"
                return False
            if run.stop >= end or (time.monotonic() > deadline and (self.parts or run.stop > self._offset)):
                # Offsets are sparse, and clients must still come to the end, and get past a long gap.
                needed = self._offset < run.stop and (run.stop >= end or not self.parts)
                if needed and (self._room >= _MARKER_BYTES or (self._first and not self.parts)):
                    self.parts.append(marker(run.stop - 1, run.time))
                return run.stop < end
        return False


def _named(lane: Lane) -> str:
    label = lane.label
    return f"{label.topic} ({label.table} of {label.track})" if label.table else label.topic
