"""The replication slot: making it, taking it over, and telling whether it still holds our place."""

from __future__ import annotations

import time
from dataclasses import dataclass

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.source import Finding
from tailrace.sources.postgres.positions import format_lsn, parse_lsn
from tailrace.sources.postgres.session import ServerError, Session, literal

_TAKEOVER = 10.0  # seconds


@dataclass(frozen=True, slots=True)
class Slot:
    confirmed: int
    lost: bool
    holder: int | None
    application: str | None
    retained: int  # bytes of WAL
    spare: int | None  # bytes until max_slot_wal_keep_size ends it


def read(session: Session) -> Slot | None:
    settings = session.settings
    found = session.query(
        "SELECT to_jsonb(s), application_name, (pg_current_wal_lsn() - restart_lsn)::int8"
        " FROM pg_replication_slots s LEFT JOIN pg_stat_activity ON pid = active_pid WHERE slot_name = %s",
        [settings.slot],
    )
    if not found:
        return None
    row, application, retained = found[0]
    if (row["plugin"], row["database"]) != ("pgoutput", settings.database) or row["two_phase"]:
        raise TailraceError(
            f"The slot {settings.slot} is not a one-phase pgoutput slot of {settings.database}",
            "Name another, or leave `slot` out of the URL to have one made.",
        )
    return Slot(
        parse_lsn(row["confirmed_flush_lsn"] or "0/0"),
        row["wal_status"] == "lost" or bool(row.get("invalidation_reason")),
        row["active_pid"],
        application,
        retained or 0,
        row["safe_wal_size"],
    )


def release(session: Session) -> Slot | None:
    """End the session of a predecessor that holds the slot. The journal, not the slot, is the fence."""
    settings, deadline = session.settings, time.monotonic() + _TAKEOVER
    while (slot := read(session)) and slot.holder:
        if slot.application not in (settings.application, None) or time.monotonic() > deadline:
            raise Unavailable(
                f"The slot {settings.slot} is in use by process {slot.holder} ({slot.application})",
                f"Stop that reader, or: SELECT pg_terminate_backend({slot.holder});",
            )
        if slot.application:
            # Again and again: one that is blocked on a frozen client needs a second signal.
            session.query("SELECT pg_terminate_backend(%s)", [slot.holder])
        time.sleep(0.05)
    return slot


def create(session: Session) -> None:
    """Under `snapshot: only` it ends with the session, for nothing would ever advance it again."""
    name = session.settings.slot
    option = ", failover => true" if session.version >= 17 else ""
    if session.settings.own_slot and session.settings.spec.snapshot == "only":
        option = ", temporary => true"
    try:
        with session.transaction("BEGIN; SET LOCAL statement_timeout = '60s'"):
            session.query(f"SELECT pg_create_logical_replication_slot({literal(name)}, 'pgoutput'{option})")
    except Unavailable as error:
        raise Unavailable(
            f"Cannot create the slot {name}: {error.cause}",
            "It needs room under max_replication_slots, and waits for the transactions that are open to end.",
        ) from error
    except ServerError as error:
        if error.code != "42710":
            raise
        raise Unavailable(f"Another process has just created the slot {name}") from error


def drop(session: Session) -> None:
    session.query("SELECT pg_drop_replication_slot(%s)", [session.settings.slot])


def retention(session: Session) -> Finding | None:
    """A warning, if the slot keeps much WAL or has used half of what the server allows it."""
    slot, settings = read(session), session.settings
    if not slot or slot.lost:
        return None
    if slot.retained <= settings.wal_warning and (slot.spare is None or slot.spare > slot.retained):
        return None
    limit = "" if slot.spare is None else f", and is lost after {slot.spare >> 20} MB more"
    return Finding(
        f"The slot {settings.slot} keeps {slot.retained >> 20} MB of WAL on the server{limit}",
        "Let capture catch up and end long transactions. If the pipeline is retired, run `tailrace drop`"
        + ("." if settings.own_slot else f" and: SELECT pg_drop_replication_slot({literal(settings.slot)});"),
        fatal=False,
    )


def forked(stream: Session, timeline: int, ours: int, lsn: int) -> str:
    """Why a server on `timeline` lacks the log that was read up to `lsn` on `ours`; empty if it has it."""
    if timeline == ours:
        return ""
    history = stream.query(f"TIMELINE_HISTORY {timeline}")[0][1] if timeline > ours else ""
    for line in history.splitlines():
        if line.startswith(f"{ours}\t") and parse_lsn(line.split()[1]) >= lsn:
            return ""
    return f"the server was promoted or restored from before {format_lsn(lsn)}, which had already been read"
