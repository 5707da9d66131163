"""Opening the replication stream at the right place, and noticing when that place is gone."""

from __future__ import annotations

import struct
import time

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.events import Position
from tailrace.sources.postgres import slot
from tailrace.sources.postgres._inbox import Inbox
from tailrace.sources.postgres.positions import format_lsn, parse_lsn
from tailrace.sources.postgres.publication import Publication
from tailrace.sources.postgres.session import PATIENCE, ServerError, Session, literal, quote
from tailrace.sources.postgres.visibility import await_writers

_POSTGRES_EPOCH = 946_684_800
_STATUS_EVERY = 2.0  # seconds


class Stream:
    """Starts at `start`. If that is not the position asked for, `gap` says why."""

    def __init__(self, control: Session, position: Position | None) -> None:
        self._session = Session(control.settings, replication=True)
        self._heard = self._told = time.monotonic()
        self.acknowledged = 0
        try:
            self._open(control, position)
        except BaseException:
            self.close()
            raise

    def _open(self, control: Session, position: Position | None) -> None:
        settings = control.settings
        system, timeline, flushed, _ = self._session.query("IDENTIFY_SYSTEM")[0]
        publication = Publication.read(control).oid
        self.origin: Position = {"system": str(system), "timeline": int(timeline), "publication": publication}
        self.gap = self._lacks(position, parse_lsn(flushed)) if position else ""
        asked = parse_lsn(position["lsn"]) if position else settings.start_at
        if not position and asked is not None and asked > parse_lsn(flushed):
            raise ConfigError(
                f"start_at lies after the end of the log, {flushed}", "Check the server and the LSN."
            )

        held = slot.release(control)
        if not held or held.lost:
            state = "has lost the WAL that it needs" if held else "does not exist"
            if not position and not settings.own_slot:
                raise TailraceError(
                    f"The slot {settings.slot} {state}", "Leave `slot` out of the URL to have one made."
                )
            self.gap = self.gap or f"the slot {settings.slot} {state}"
            if held:
                slot.drop(control)
            slot.create(self._session)
        elif asked is not None and held.confirmed > asked:
            if not position:
                raise ConfigError(
                    f"The slot {settings.slot} has passed start_at",
                    f"Start at {format_lsn(held.confirmed)} or later.",
                )
            self.gap = self.gap or (
                f"the slot {settings.slot} starts at {format_lsn(held.confirmed)}, after {position['lsn']}:"
                " it was made again, or something else has read from it"
            )
        if asked is None or self.gap:
            if held and not held.lost:
                # A transaction that is older than the publication cannot be decoded with it.
                await_writers(control, every_table=True)
            asked = parse_lsn(control.mark()["lsn"])
        self.gap = self.gap if position else ""
        self.start = asked

        options = (
            f"proto_version '1', messages 'true', publication_names {literal(quote(settings.publication))}"
        )
        self._session.begin_copy(
            f"START_REPLICATION SLOT {quote(settings.slot)} LOGICAL {format_lsn(asked)} ({options})"
        )
        # The server would skip ahead in silence, so make sure again now that the slot is ours.
        if not (held := slot.read(control)) or held.confirmed > asked:
            raise Unavailable(f"The slot {settings.slot} moved while it was being opened")

    def _lacks(self, position: Position, flushed: int) -> str:
        lsn = parse_lsn(position["lsn"])
        if position["system"] != self.origin["system"]:
            return "this is another server than the one that was read"
        if position["publication"] != self.origin["publication"]:
            return "the publication was replaced"
        if lsn > flushed:
            return f"the server's log ends before {position['lsn']}, which had already been read"
        return slot.forked(self._session, self.origin["timeline"], position["timeline"], lsn)

    def receive(self, inbox: Inbox, limit: int) -> int:
        try:
            size = self._session.receive(inbox, limit)
        except ServerError as error:
            # The publication or the slot is gone: the next start mends it.
            if error.code in ("42704", "55000"):
                raise Unavailable(error.cause) from error
            raise
        if size is None:
            raise Unavailable("PostgreSQL ended the replication stream")
        if size:
            self._heard = time.monotonic()
        elif self._told - self._heard > PATIENCE:
            raise Unavailable(f"PostgreSQL has sent nothing for {PATIENCE:g} s")
        return size

    def wait(self, timeout: float) -> None:
        self._session.wait(timeout)

    def report(self, received: int, now: bool = False) -> None:
        """Tell the server how far we are, if it is time. Only the acknowledged LSN moves the slot."""
        if now or time.monotonic() - self._told > _STATUS_EVERY:
            self._told = time.monotonic()
            clock = int((time.time() - _POSTGRES_EPOCH) * 1e6)
            silent = self._told - self._heard > _STATUS_EVERY
            self._session.send(
                struct.pack("!cQQQq?", b"r", received, self.acknowledged, self.acknowledged, clock, silent)
            )

    def close(self) -> None:
        self._session.close()
