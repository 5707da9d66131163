"""Where in this server's log to begin reading."""

from __future__ import annotations

import re
import time

from tailrace.model.errors import ConfigError
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.position import FILE_START, Gap, Place
from tailrace.sources.mysql.session import DENIED, Refused, Session
from tailrace.sources.mysql.visibility import executed

_BOUNDARIES = ("Format_desc", "Previous_gtids", "Gtid", "Anonymous_Gtid", "Gtid_tagged", "Rotate", "Stop")
_CATCH_UP_SECONDS = 3  # for a server that has just been promoted


def parse_start(text: str) -> tuple[str, int] | GtidSet:
    if found := re.fullmatch(r"([^:]+\.\d+):(\d{1,18})", text.strip()):
        return found[1], int(found[2])
    try:
        return GtidSet.parse(text)
    except ValueError:
        raise ConfigError(
            f"start_at cannot be '{text}'",
            "Give a file and an offset, as in binlog.000042:157, or the GTID set to start after.",
        ) from None


def requested(session: Session, text: str) -> Place:
    start = parse_start(text)
    try:
        if isinstance(start, GtidSet):
            return _by_gtids(session, start)
        file, offset = start
        if not FILE_START <= offset <= _files(session).get(file, 0):
            raise Gap("the server has no such file and offset")
        try:
            rows = session.query(f"SHOW BINLOG EVENTS IN %s FROM {offset} LIMIT 1", file)
        except Refused as error:
            if error.code in DENIED:
                raise
            raise Gap("no event starts there") from None
        if rows and not rows[0][2].startswith(_BOUNDARIES):
            raise Gap("it is inside a transaction")
    except Gap as gap:
        raise ConfigError(
            f"Cannot start at {text}: {gap}", "See SHOW BINARY LOGS and SHOW BINLOG EVENTS."
        ) from None
    return Place(session.server, file, offset)


def resumed(session: Session, place: Place) -> Place:
    """`place` on the server that answers now, or `Gap`."""
    files = _files(session)
    if place.server == session.server:
        if place.offset <= files.get(place.file, 0):
            return place
        if place.file in files or place.order > session.end().order:
            raise Gap(f"the binary log was reset or cut short before {place}")
        if place.gtids is None:
            raise Gap(f"the binary log was purged past {place}")
    elif place.gtids is None:
        raise Gap(f"another server answers at {session.address}, and without GTIDs its log cannot be matched")
    return _by_gtids(session, GtidSet.parse(place.gtids))


def _by_gtids(session: Session, gtids: GtidSet) -> Place:
    """The start of the latest file that has nothing before it but `gtids`. The decoder skips those."""
    if session.value("SELECT @@gtid_mode") != "ON":
        raise Gap("the server's gtid_mode is not ON")
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while not gtids <= executed(session):
        if time.monotonic() > deadline:
            raise Gap("the server lacks some of the transactions up to there")
        time.sleep(0.1)
    if GtidSet.parse(session.value("SELECT @@global.gtid_purged")) <= gtids:
        for file in reversed(_files(session)):
            header = session.query("SHOW BINLOG EVENTS IN %s LIMIT 2", file)
            if any(row[2] == "Previous_gtids" and GtidSet.parse(row[5]) <= gtids for row in header):
                return Place(session.server, file, FILE_START, str(gtids))
    raise Gap("the binary log was purged of transactions that had not been read")


def _files(session: Session) -> dict[str, int]:
    return {row[0]: row[1] for row in session.query("SHOW BINARY LOGS")}
