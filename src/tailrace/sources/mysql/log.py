"""Following the binary log as a replica does."""

from __future__ import annotations

import secrets
import struct
import sys
import time
import uuid

from tailrace.model.errors import Unavailable
from tailrace.model.events import Position, Step
from tailrace.model.source import Bookmark
from tailrace.model.spec import SourceSpec
from tailrace.sources.mysql import start, visibility
from tailrace.sources.mysql.address import Address
from tailrace.sources.mysql.catalog import Catalog
from tailrace.sources.mysql.position import FILE_START, Gap, Place
from tailrace.sources.mysql.session import Refused, Session
from tailrace.sources.mysql.tracker import Tracker

STEP_BYTES = 16 << 20
_AMPLE_BYTES, _LULL = 2 << 20, 0.003  # a step of this size ends when the server pauses for so long
_BINLOG_DUMP = 0x12
_CANNOT_SEND = 1236


class MySqlLog:
    def __init__(self, address: Address, spec: SourceSpec, bookmark: Bookmark | None) -> None:
        self._control = Session(address)
        self._stream = Session(address)
        self._spec, self._bookmark = spec, bookmark
        try:
            try:
                if bookmark:
                    self._open(start.resumed(self._control, Place.of(bookmark.position)))
                elif spec.start_at:
                    self._open(start.requested(self._control, spec.start_at))
                else:
                    self._open(visibility.now(self._control))
            except Gap as gap:
                self._open(visibility.now(self._control), str(gap))
        except BaseException:
            self.close()
            raise

    def poll(self, timeout: float) -> Step:
        self._tracker.between_steps()
        try:
            return self._step(self._follow(time.monotonic() + timeout))
        except Gap as gap:
            before = self._step(behind=True)
            self._bookmark = self._tracker.bookmark(before.position)
            self._open(visibility.now(self._control), str(gap))
            after = self._step(behind=True)
            return Step([*before.events, *after.events], after.position)

    def acknowledge(self, position: Position) -> None:
        """MySQL expires its log by age, whoever has read it."""

    def close(self) -> None:
        self._stream.close()
        self._control.close()

    def _follow(self, deadline: float) -> bool:
        """Decode until the deadline or a full step. False if the server had no more to send."""
        while not self._decode():
            ample, left = self._decoder.run(_AMPLE_BYTES), deadline - time.monotonic()
            behind = self._stream.receive(self._decoder.window, min(left, _LULL) if ample else left)
            if time.monotonic() >= deadline or (ample and not behind):
                self._decode()
                return behind
        return True

    def _step(self, behind: bool) -> Step:
        decoder = self._decoder
        self._tracker.settle()
        position = decoder.progress.place().to_json()
        if unread := {name: tables for name, tables in self._tracker.prepared_xa.items() if tables}:
            position["unread"] = unread
        latest = decoder.progress.commit_time / 1e6
        lag = max(0.0, time.time() - latest) if behind and latest and not decoder.idle else 0.0
        events = decoder.out.take(STEP_BYTES // 2)
        return Step([*events, *self._tracker.stale(events)], position, lag)

    def _open(self, place: Place, gap: str | None = None) -> None:
        address, stream = self._stream.address, self._stream
        stream.close()
        catalog = Catalog(self._control, self._spec.tables)
        mode = self._spec.snapshot
        held_until_read = mode != "never" and (mode != "silent" or self._bookmark is not None)
        self._tracker = Tracker(self._control, catalog, self._bookmark, held_until_read)
        self._decoder = self._tracker.start(place, gap)
        if stream.server != place.server or self._control.server != place.server:
            raise Unavailable(
                f"More than one server answers at {address}", "Name one server, not a balancer."
            )
        # A server drops an earlier reader that has the same UUID or id.
        heartbeat = int(min(1.0, address.timeout / 4) * 1e9)
        stream.query(
            """SET @master_binlog_checksum = 'CRC32', @source_binlog_checksum = 'CRC32',
            @master_heartbeat_period = %s, @source_heartbeat_period = %s, @slave_uuid = %s,
            @replica_uuid = %s, @mariadb_slave_capability = 4""",
            *[heartbeat] * 2,
            *[str(uuid.uuid4())] * 2,
        )
        server_id = address.server_id or 2**31 + secrets.randbelow(2**31)
        # The request has 32 bits for the offset. Past that, the decoder skips up to it.
        offset = place.offset if place.offset < 2**32 else FILE_START
        stream.command(_BINLOG_DUMP, struct.pack("<IHI", offset, 0, server_id) + place.file.encode())
        # So that a refusal, or a file that only has the same name, shows before any step is given.
        while not self._decoder.progress.described:
            stream.receive(self._decoder.window, 1.0)
            self._decode(until_described=True)

    def _decode(self, until_described: bool = False) -> bool:
        try:
            with self._stream.errors():
                return self._decoder.run(sys.maxsize if until_described else STEP_BYTES, until_described)
        except Refused as error:
            if error.code == _CANNOT_SEND and "GTID_MODE" in error.cause:
                raise Gap("the server will not send what it logged before gtid_mode was switched") from None
            if error.code == _CANNOT_SEND:  # a purge is found to be one when following again
                raise Unavailable(error.cause, "If this goes on, see the server's error log.") from None
            raise
