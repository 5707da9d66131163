"""Following one keyspace through one VStream, across reshards and failovers."""

from __future__ import annotations

import re
import time
import uuid
from collections.abc import Collection, Iterable
from typing import Any

from google.protobuf.message import DecodeError

from tailrace.model.errors import Damaged, TailraceError
from tailrace.model.events import Aborted, Committed, Event, Fragment, Notice, Position, Step, Unreadable
from tailrace.model.source import Bookmark
from tailrace.sources.mysql.cascades import Cascades
from tailrace.sources.vitess import position, start
from tailrace.sources.vitess.call import Call
from tailrace.sources.vitess.decoder import Decoder
from tailrace.sources.vitess.gate import Refused
from tailrace.sources.vitess.keyspace import Keyspace
from tailrace.sources.vitess.lag import Lag
from tailrace.sources.vitess.position import FLAVOR, Gtids
from tailrace.sources.vitess.settings import TABLET_TYPES
from tailrace.sources.vitess.statements import effect_of
from tailrace.sources.vitess.tables import Tables
from tailrace.sources.vitess.wire import SERVICE, Kind, pb

STEP_BYTES = 16 << 20
_PAUSE = 0.01  # lets small transactions gather in the socket, so that each does not wake us

# A tablet cannot render a row whose table has lost an ENUM column or label since, and ends the stream.
_STUCK_ON = re.compile(
    r"failed to build table replication plan for table (.+)|"
    r"(?:ENUM|SET) column .+? in table (.+?)(?: -- with available values|, bytes)"
)


class VitessLog:
    def __init__(self, keyspace: Keyspace, bookmark: Bookmark | None, start_at: str | None) -> None:
        self._keyspace = keyspace
        self._events: list[Event] = []
        self._retired: dict[str, str] = dict(bookmark.position.get("retired", {})) if bookmark else {}
        self._left_out: dict[str, Gtids] = {}  # tables that the stream is without, each until a mark
        self._fragment = ""
        self._gathered = 0
        self._failure: TailraceError | None = None
        self._shards, gap = start.first(keyspace, bookmark, start_at)
        self._tables = Tables(keyspace, self._events, self._shards)
        self._cascades, self._marked = Cascades(), self._shards
        self._cascades.load(keyspace.links())
        self._open()
        try:
            self._tables.start(bookmark)
            if gap:
                self._report(gap, repair=bookmark is not None)
        except BaseException:
            self._call.close()
            raise
        self._lag = Lag(keyspace)
        self._first = True

    def poll(self, timeout: float) -> Step:
        if self._failure:
            raise self._failure
        try:
            if not self._first:
                self._gather(time.monotonic() + timeout)
            self._first = False
            self._flush()
            self._readmit()
            self._mark_stale()
        except TailraceError as error:
            self._failure = error  # an event may have been half handled
            raise
        events, self._events[:], self._gathered = list(self._events), [], 0
        now = self._position()
        return Step(events, now, self._lag.at(now, self._decoder.delay))

    def acknowledge(self, position: Position) -> None:
        """Vitess keeps its log for a time, whoever has read it."""

    def close(self) -> None:
        self._call.close()

    def _open(self) -> None:
        settings = self._keyspace.gate.settings
        request = pb.VStreamRequest(
            tablet_type=TABLET_TYPES[settings.tablet_type],
            # Best effort: a table that no longer fits its rows gets columns named @1, @2, not an error.
            filter={"rules": [{"match": self._match()}], "field_event_mode": 1},
            flags={"heartbeat_interval": 1, "cells": settings.cells},
        )
        for shard, gtids in self._shards.items():
            request.vgtid.shard_gtids.add(keyspace=self._keyspace.name, shard=shard, gtid=FLAVOR + gtids)
        self._vgtid = request.vgtid.SerializeToString()
        self._unplaced: dict[str, str] = {}
        self._decoder = Decoder(self._vgtid)
        self._tables.attach(self._decoder)
        self._tables.shards = set(self._shards)
        self._call = Call(settings, SERVICE + "VStream", request.SerializeToString())

    def _reopen(self) -> None:
        self._call.close()
        if self._fragment:
            self._events.append(Aborted(self._fragment))
            self._fragment = ""
        self._open()

    def _match(self) -> str:
        if self._left_out:
            return f"/^{_all_but(self._left_out)}"
        patterns = self._keyspace.selection.include
        if not patterns or any(set(pattern) & set("*?[") for pattern in patterns):
            return "/.*"
        names = {*patterns, *(pattern.removeprefix(f"{self._keyspace.name}.") for pattern in patterns)}
        return f"/^({'|'.join(map(_escaped, sorted(names)))})$"

    def _gather(self, deadline: float) -> None:
        self._decode()
        while self._gathered + self._decoder.gatherer.size < STEP_BYTES:
            try:
                data = self._call.receive(deadline - time.monotonic())
            except Refused as error:
                if self._flush() or self._events:
                    return  # what came before is good; the call will raise again
                self._recover(error)
                return
            self._decoder.feed(data)
            self._decode()
            if (left := deadline - time.monotonic()) <= 0:
                return
            if len(data) < 1 << 18:
                time.sleep(min(_PAUSE, left))

    def _decode(self) -> None:
        while (raw := self._decoder.advance(STEP_BYTES - self._gathered)) is not None:
            try:
                self._take(pb.VEvent.FromString(raw))
            except DecodeError as error:
                raise Damaged(f"vtgate sent a malformed event: {error}") from None

    def _take(self, event: Any) -> None:
        if self._fragment and event.type in (Kind.COMMIT, Kind.OTHER, Kind.DDL):
            self._commit_fragments()
        # A DDL's GTID is already in the position, but no conclusion may be drawn from that before it is seen.
        self._flush(settle=event.type != Kind.DDL)
        if event.type == Kind.FIELD:
            described = event.field_event
            self._meet([described.shard])
            name = described.table_name.removeprefix(f"{self._keyspace.name}.")
            self._tables.on_fields(described.shard, name, [(f.name, f.column_type) for f in described.fields])
        elif event.type == Kind.VGTID:
            self._meet(entry.shard for entry in event.vgtid.shard_gtids)
            self._follow_reshard([entry.shard for entry in event.vgtid.shard_gtids])
        elif event.type == Kind.DDL:
            self._tables.on_ddl(event.shard, statement := event.statement.decode(errors="replace"))
            if re.search("FOREIGN|CONSTRAINT|RENAME|CHANGE", statement, re.IGNORECASE):
                self._relink(statement)
        elif Kind.INSERT <= event.type <= Kind.DELETE:
            self._tables.on_statement(event.shard, event.dml.decode(errors="replace"))
            for parent in self._cascades.parents:
                self._cascades.changed(parent)

    def _relink(self, statement: str) -> None:
        self._cascades.load(self._keyspace.links())
        if re.search(r"DROP\s+(FOREIGN|CONSTRAINT)", statement, re.IGNORECASE):
            cause = "a foreign key that it no longer has may have cascaded into it"
            for name in effect_of(statement).tables:
                self._cascades.suspect(self._keyspace.table(name), cause)

    def _mark_stale(self) -> None:
        moved, self._marked = self._marked != self._shards, self._shards
        unread = {event.table for event in self._events if isinstance(event, Unreadable)}
        for parent in self._cascades.parents:
            # The stream leaves out a table that is not selected, so any transaction may have changed it.
            if parent in unread or (moved and not self._keyspace.selects(parent.name)):
                self._cascades.changed(parent)
        self._events += list(self._cascades.marks(self._events, moved, bool(self._fragment)))

    def _meet(self, shards: Iterable[str]) -> None:
        if new := set(shards) - self._tables.shards:
            self._tables.shards |= new
            self._tables.on_reshard()

    def _follow_reshard(self, shards: list[str]) -> None:
        if left := sorted(shard for shard in self._shards if shard not in shards):
            for shard in left:
                self._retired[shard] = position.union(self._retired.get(shard, ""), self._shards[shard])
            self._tables.shards = set(shards)
            new = ", ".join(sorted(shard for shard in shards if shard not in self._shards))
            self._events.append(
                Notice(f"Keyspace {self._keyspace.name} was resharded from {', '.join(left)} to {new}")
            )

    def _flush(self, settle: bool = True) -> bool:
        """Make events of whole transactions, and of a large open one. True if the position moved."""
        gatherer = self._decoder.gatherer
        self._hold_faulty()
        self._gathered += gatherer.size
        if changes := gatherer.take_changes():
            self._events.append(changes)
        if gatherer.size >= STEP_BYTES // 2:
            self._fragment = self._fragment or uuid.uuid4().hex
            self._decoder.fragmented = True
            self._events.append(Fragment(self._fragment, gatherer.take_fragment()))
        self._gathered -= gatherer.size
        moved = self._move()
        if settle:
            self._tables.settle(self._position())
        return moved

    def _commit_fragments(self) -> None:
        gatherer = self._decoder.gatherer
        self._hold_faulty()
        self._gathered += gatherer.size
        if rows := gatherer.take_fragment():
            self._events.append(Fragment(self._fragment, rows))
        self._events.append(Committed(self._fragment, gatherer.take_transaction()))
        self._fragment, self._decoder.fragmented = "", False

    def _hold_faulty(self) -> None:
        for table, cause in self._decoder.take_faults().items():
            self._tables.hold(table.decode().removeprefix(f"{self._keyspace.name}."), cause)

    def _move(self) -> bool:
        vgtid, unplaced = self._decoder.vgtid, self._decoder.take_unplaced()
        if vgtid == self._vgtid and not unplaced:
            return False
        self._vgtid = vgtid
        entries = pb.VGtid.FromString(vgtid).shard_gtids
        self._shards = {entry.shard: entry.gtid.removeprefix(FLAVOR) for entry in entries}
        for shard, gtid in unplaced:
            self._unplaced[shard] = position.union(self._unplaced.get(shard, ""), gtid)
        for shard, gtids in list(self._unplaced.items()):
            if shard not in self._shards or position.includes(self._shards[shard], gtids):
                del self._unplaced[shard]
            else:
                self._shards[shard] = position.union(self._shards[shard], gtids)
        return True

    def _position(self) -> Position:
        optional = {
            "scope": self._keyspace.scope,
            "retired": dict(self._retired),
            "unsettled": self._tables.unsettled,
        }
        return {"shards": self._shards, **{name: value for name, value in optional.items() if value}}

    def _recover(self, error: Refused) -> None:
        stuck = _STUCK_ON.search(error.text)
        if stuck and (name := stuck[1] or stuck[2]) not in self._left_out:
            self._left_out[name] = self._keyspace.end()
            self._tables.lost("Vitess cannot replay its rows across a change of its definition", [name])
        elif (restart := start.after_failure(self._keyspace, self._shards, error)) is not None:
            self._shards, gap = restart
            self._tables.shards = set(self._shards)
            self._report(gap, repair=True)
        else:
            raise error
        self._reopen()

    def _readmit(self) -> None:
        now = self._position()
        if passed := [name for name, mark in self._left_out.items() if position.reached(now, mark)]:
            for name in passed:
                del self._left_out[name]
            self._tables.lost("Vitess could not replay its rows across a change of its definition", passed)
            self._reopen()

    def _report(self, gap: str, *, repair: bool) -> None:
        self._events.append(Notice(f"Keyspace {self._keyspace.name}: {gap}. Its tables will be repaired"))
        if repair:
            self._tables.lost(gap)


def _escaped(text: str) -> str:
    return "".join(c if c.isascii() and c.isalnum() else f"\\x{{{ord(c):x}}}" for c in text)


def _all_but(names: Collection[str]) -> str:
    """Matches the start of any other name. Go's expressions have no negative look-ahead."""
    firsts = sorted({name[0] for name in names if name})
    choices = [f"[^{_escaped(''.join(firsts))}]" if firsts else "."]
    if "" not in names:
        choices.append("$")
    choices += [_escaped(first) + _all_but([n[1:] for n in names if n[:1] == first]) for first in firsts]
    return f"(?:{'|'.join(choices)})"
