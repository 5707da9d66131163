"""Where in this server's log to begin reading."""

from __future__ import annotations

import re
import time
from collections.abc import Callable
from contextlib import suppress
from typing import Any

from tailrace.model.errors import ConfigError
from tailrace.sources.mysql import domains
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.position import FILE_START, Gap, Place
from tailrace.sources.mysql.session import DENIED, Refused, Session
from tailrace.sources.mysql.visibility import executed, with_domains

_BOUNDARIES = ("Format_desc", "Previous_gtids", "Gtid", "Anonymous_Gtid", "Rotate", "Stop")  # how kinds start
_OF_MARIADB = ("Binlog_checkpoint", "Start_encryption")
_CATCH_UP_SECONDS = 3  # for a server that has just been promoted


def parse_start(text: str) -> tuple[str, int] | str:
    if found := re.fullmatch(r"([^:]+\.\d+):(\d{1,18})", text.strip()):
        return found[1], int(found[2])
    for notation in (GtidSet.parse, domains.parse):
        with suppress(ValueError):
            notation(text)
            return text
    raise ConfigError(
        f"start_at cannot be '{text}'",
        "Give a file and an offset, as in binlog.000042:157, or the GTID set to start after.",
    )


def requested(session: Session, text: str) -> Place:
    start = parse_start(text)
    try:
        if isinstance(start, str):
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
        if rows and not rows[0][2].startswith(_BOUNDARIES + _OF_MARIADB):
            before = _event_before(session, file, offset)
            if "Gtid" not in before[2] or session.mariadb:
                raise Gap("it is inside a transaction")
            offset = before[1]  # Debezium stores the place of BEGIN, which follows the GTID
    except Gap as gap:
        raise ConfigError(
            f"Cannot start at {text}: {gap}", "See SHOW BINARY LOGS and SHOW BINLOG EVENTS."
        ) from None
    place = Place(session.server, file, offset)
    return with_domains(session, place) if session.mariadb else place


def _event_before(session: Session, file: str, offset: int) -> tuple[Any, ...]:
    """Found by ever shorter hops from the file's start, so that few events are sent."""
    found = session.query("SHOW BINLOG EVENTS IN %s LIMIT 1", file)[0]
    for stride in (100_000, 1000, 30, 1):
        while True:
            rows = session.query(f"SHOW BINLOG EVENTS IN %s FROM {found[1]} LIMIT {stride}, 1", file)
            if not rows or not found[1] < rows[0][1] < offset:
                break
            found = rows[0]
    return tuple(found)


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
    return _by_gtids(session, place.gtids)


def _by_gtids(session: Session, text: str) -> Place:
    """The start of the latest file that has nothing before it but these GTIDs. The decoder skips them."""
    try:
        gtids = domains.parse(text) if session.mariadb else GtidSet.parse(text)
    except ValueError:
        raise Gap("MySQL and MariaDB do not know each other's GTIDs") from None
    if place := _by_set(session, gtids) if isinstance(gtids, GtidSet) else _by_domains(session, gtids):
        return place
    raise Gap("the binary log was purged of transactions that had not been read")


def _by_domains(session: Session, wanted: domains.Domains) -> Place | None:
    def has_all() -> bool:
        logged = domains.parse_all(session.value("SELECT @@gtid_binlog_state"))
        last = {(domain, server): number for domain, server, number in logged}
        return all(last.get((domain, server), -1) >= number for domain, (server, number) in wanted.items())

    _await_promotion(has_all)
    for file in reversed(_files(session)):
        start = with_domains(session, Place(session.server, file, FILE_START)).gtids
        if start is not None and domains.covers(wanted, before := domains.parse(start)):
            awaited = {domain: last for domain, last in wanted.items() if before.get(domain) != last}
            return Place(session.server, file, FILE_START, domains.render(wanted), 0, domains.render(awaited))
    return None


def _await_promotion(has_all: Callable[[], bool]) -> None:
    deadline = time.monotonic() + _CATCH_UP_SECONDS
    while not has_all():
        if time.monotonic() > deadline:
            raise Gap("the server lacks some of the transactions up to there")
        time.sleep(0.1)


def _by_set(session: Session, gtids: GtidSet) -> Place | None:
    if session.value("SELECT @@gtid_mode") != "ON":
        raise Gap("the server's gtid_mode is not ON")
    _await_promotion(lambda: gtids <= executed(session))
    if GtidSet.parse(session.value("SELECT @@global.gtid_purged")) <= gtids:
        for file in reversed(_files(session)):
            header = session.query("SHOW BINLOG EVENTS IN %s LIMIT 2", file)
            if any(row[2] == "Previous_gtids" and GtidSet.parse(row[5]) <= gtids for row in header):
                return Place(session.server, file, FILE_START, str(gtids))
    return None


def _files(session: Session) -> dict[str, int]:
    return {row[0]: row[1] for row in session.query("SHOW BINARY LOGS")}
