"""One database's log as steps: the decoder's rows, with the watcher's events in their places."""

from __future__ import annotations

import struct
import time
from collections import defaultdict
from contextlib import ExitStack

from tailrace.model.errors import Damaged
from tailrace.model.events import (
    Altered,
    Committed,
    Confirmed,
    Doubted,
    Event,
    Fragment,
    Gone,
    Notice,
    Position,
    Step,
    Truncated,
    Unreadable,
)
from tailrace.model.schema import TableId
from tailrace.model.source import Bookmark
from tailrace.sources.postgres import publication, slot
from tailrace.sources.postgres._inbox import Inbox
from tailrace.sources.postgres._pgoutput import Decoder, Route
from tailrace.sources.postgres._values import Target
from tailrace.sources.postgres.check import require_usable
from tailrace.sources.postgres.layout import Relation
from tailrace.sources.postgres.positions import format_lsn, parse_lsn, settled
from tailrace.sources.postgres.session import Session
from tailrace.sources.postgres.settings import Settings
from tailrace.sources.postgres.snapshot import UNFIT_KEY
from tailrace.sources.postgres.stream import Stream
from tailrace.sources.postgres.types import codec
from tailrace.sources.postgres.watch import Watcher

STEP_BYTES = 16 << 20
_READ_BYTES = 1 << 20
# The server sends each message on its own. Letting them pile up spares both sides a wake-up for each, and
# once our window is full, its kernel joins them into large packets, which halves the server's cost.
_PAUSE = 0.025
_BACKLOG_EXTRA = 5
_RETENTION_EVERY = 30.0


class PostgresLog:
    def __init__(self, settings: Settings, bookmark: Bookmark | None) -> None:
        position = bookmark.position if bookmark else None
        with ExitStack() as stack:
            self._control = stack.enter_context(Session(settings))
            require_usable(self._control)
            publication.ensure(self._control)
            self._watcher = Watcher(self._control, bookmark)
            if not position:
                self._watcher.publish()  # before the start, so that the log has every row after it
            self._stream = Stream(self._control, position)
            stack.callback(self._stream.close)

            gap = self._stream.gap
            self._decoder = Decoder(self._stream.start)
            self._gatherer = self._decoder.gatherer
            self._inbox = Inbox()
            self._events: list[Event] = []
            self._taken = 0  # bytes of rows among them
            self._relations: dict[int, Relation] = {}
            self._routes: dict[int, Route] = {}
            self._routed: dict[TableId, set[int]] = defaultdict(set)
            self._targets: dict[TableId, Target] = {}
            self._at_commit: list[Event] = []  # of the open transaction
            self._fragment = ""  # the name under which its latest images have left
            self._doubted = set(bookmark.doubted) if bookmark else set()
            self._reported = settled(position) if position and not gap else self._stream.start
            self._retention_at = 0.0
            self._warned = False
            if gap:
                self._events.append(
                    Notice(f"The log of {settings.database} has a gap, so its tables are read again: {gap}.")
                )
            self._look(gap)
            stack.pop_all()

    def poll(self, timeout: float) -> Step:
        deadline = time.monotonic() + timeout
        decoder, gatherer = self._decoder, self._gatherer
        drained, size = False, 0
        while True:
            self._housekeep()
            if not self._inbox:
                size = self._stream.receive(self._inbox, _READ_BYTES)
                drained = size < _READ_BYTES
            while message := decoder.run(self._inbox, STEP_BYTES - self._taken):
                self._handle(message)
            self._stream.report(decoder.lsn, decoder.reply_wanted)
            decoder.reply_wanted = False
            left = deadline - time.monotonic()
            if size and decoder.lag > 1:  # in a backlog, fewer and larger segments cost less
                left += _BACKLOG_EXTRA * timeout
            if left <= 0 or gatherer.size + self._taken >= STEP_BYTES:
                break
            if drained:
                self._stream.wait(min(left, timeout))
                time.sleep(_PAUSE)
        self._housekeep()
        self._flush()
        if gatherer.size >= STEP_BYTES // 2:
            self._spill()
        events, self._events, self._taken = self._events, [], 0
        return Step(events, self._position(), decoder.lag if events or decoder.commit_lsn else 0.0)

    def acknowledge(self, position: Position) -> None:
        self._stream.acknowledged = max(self._stream.acknowledged, parse_lsn(position["lsn"]))
        self._stream.report(self._decoder.lsn, now=True)

    def close(self) -> None:
        self._stream.close()
        self._control.close()

    def _position(self) -> Position:
        lsn, unsettled = self._decoder.lsn, self._watcher.unsettled
        position = {"lsn": format_lsn(lsn), **self._stream.origin, "catalog": self._watcher.packed}
        self._reported = lsn if unsettled is None else min(lsn, unsettled)
        if self._reported < lsn:
            position["settled"] = format_lsn(self._reported)
        if self._watcher.unseen:
            position["unseen"] = sorted(self._watcher.unseen)
        return position

    def _housekeep(self) -> None:
        """Look at the catalog if it is time, but only between transactions."""
        now, watcher = time.monotonic(), self._watcher
        if now < watcher.next_look and not watcher.due(self._decoder.lsn):
            return
        if self._decoder.commit_lsn:
            self._decoder.halt = True
            return
        if now >= watcher.next_look:
            self._look()
        watcher.settle(self._decoder.lsn)
        self._relay()
        if now >= self._retention_at:
            self._retention_at = now + _RETENTION_EVERY
            warning = slot.retention(self._control)
            if warning and not self._warned:
                self._events.append(Notice(f"{warning.problem}. {warning.fix}"))
            self._warned = warning is not None

    def _look(self, gap: str = "") -> None:
        watcher = self._watcher
        watcher.look(self._reported, gap)
        self._decoder.recent_xid = watcher.seen.horizon
        self._relay()
        if self._doubted and not watcher.unseen:
            self._flush()
            self._events += [Confirmed(table) for table in sorted(self._doubted) if table in watcher.schemas]
            self._doubted.clear()

    def _handle(self, message: bytes) -> None:
        kind = message[:1]
        if kind == b"R":
            self._meet(Relation.parse(message))
        elif kind == b"T":
            self._truncate(message)
        elif kind == b"C":
            self._commit()
        elif int.from_bytes(message[2:10]) > self._watcher.covered:  # a mark: all before it must be reported
            self._look()

    def _meet(self, relation: Relation) -> None:
        watcher, xid = self._watcher, self._decoder.xid
        for pause in (0, 0.005, 0.05):
            if not watcher.seen.sees(xid) and xid not in watcher.unseen:
                time.sleep(pause)
                self._look()
        table = watcher.owners.get(relation.oid)
        if not watcher.seen.sees(xid):
            # It waits for a synchronous standby, which may even be us.
            watcher.unseen.add(xid)
            if table and table not in self._doubted:
                self._doubted.add(table)
                self._flush()
                self._events.append(Doubted(table, f"transaction {xid} is logged but not yet visible"))
        watcher.meet(relation)
        self._relay()
        if self._relations.get(relation.oid) != relation:
            self._relations[relation.oid] = relation
            self._route(relation.oid)

    def _relay(self) -> None:
        """Pass on what the watcher has found, and read the rows that follow accordingly."""
        watcher = self._watcher
        if watcher.events:
            self._flush()
        for event in watcher.events:
            if isinstance(event, Altered | Unreadable | Gone) and self._in_open_transaction(event.table):
                self._spill()
                if isinstance(event, Altered):
                    event = Unreadable(event.table, "it was altered amid a transaction's rows", event.schema)
            self._events.append(event)
        watcher.events.clear()
        for table in watcher.changed:
            if table in self._targets and self._targets[table].builder.schema != watcher.schemas.get(table):
                del self._targets[table]
            stamp = watcher.stamps.get(table)
            now = {stamp.oid, *map(int, stamp.leaves)} if stamp else set()
            for oid in self._routed.pop(table, set()) | (now & self._relations.keys()):
                self._route(oid)
        watcher.changed.clear()

    def _in_open_transaction(self, table: TableId) -> bool:
        return bool(self._decoder.commit_lsn) and any(
            self._routes[oid].last_commit == self._decoder.commit_lsn for oid in self._routed.get(table, ())
        )

    def _route(self, oid: int) -> None:
        watcher, relation = self._watcher, self._relations[oid]
        table = watcher.owners.get(oid)
        if not table or not watcher.stamps[table].usable:
            route = Route()
        elif (places := watcher.places(relation)) is None:
            route = Route(
                table, cause="the log has rows of it with other columns or another replica identity"
            )
        else:
            if table not in self._targets:
                schema = watcher.schemas[table]
                self._targets[table] = Target(self._gatherer, table, schema, list(map(codec, schema.columns)))
            route = Route(table, self._targets[table], places, UNFIT_KEY)
        if table:
            self._routed[table].add(oid)
        if oid in self._routes:
            route.last_commit = self._routes[oid].last_commit
        self._routes[oid] = route
        self._decoder.route(oid, route)

    def _truncate(self, message: bytes) -> None:
        count = int.from_bytes(message[1:5])
        if len(message) != 6 + 4 * count:
            raise Damaged("PostgreSQL sent a Truncate message that does not follow its format")
        oids, watcher = set(struct.unpack_from(f"!{count}I", message, 6)), self._watcher
        tables = sorted({watcher.owners[oid] for oid in oids if oid in watcher.owners})
        if not tables:
            return
        # Nothing of it may be delivered before the commit, which may lie in a later step.
        self._flush()
        self._spill()
        transaction = self._decoder.take_transaction()
        if self._fragment:
            self._at_commit.append(Committed(self._fragment, transaction))
            self._fragment = ""
        for table in tables:
            stamp = watcher.stamps[table]
            if stamp.oid in oids or oids.issuperset(map(int, stamp.leaves)):
                self._at_commit.append(Truncated(table, transaction))
            else:
                self._events.append(Unreadable(table, "one of its partitions was truncated"))
        self._decoder.halt = True

    def _commit(self) -> None:
        if self._fragment or self._at_commit:
            self._flush()
        if self._fragment:
            self._spill()
            self._at_commit.append(Committed(self._fragment, self._decoder.take_transaction()))
        captured = self._watcher.schemas
        self._events += [e for e in self._at_commit if not isinstance(e, Truncated) or e.table in captured]
        self._at_commit, self._fragment = [], ""
        self._decoder.commit()
        self._decoder.halt = False
        self._housekeep()

    def _flush(self) -> None:
        """Make events of the committed transactions."""
        skipped = {route.table: route.cause for route in self._decoder.skipped}
        self._decoder.skipped.clear()
        self._events += [
            Unreadable(t, cause) for t, cause in sorted(skipped.items()) if t in self._watcher.schemas
        ]
        size = self._gatherer.size
        if changes := self._gatherer.take_changes():
            self._events.append(changes)
            self._taken += size - self._gatherer.size

    def _spill(self) -> None:
        """Let the open transaction's images go as a fragment."""
        self._taken += self._gatherer.size
        if rows := self._gatherer.take_fragment():
            self._fragment = self._fragment or f"{self._decoder.commit_lsn}.{len(self._at_commit)}"
            self._events.append(Fragment(self._fragment, rows))
            self._decoder.halt = True
