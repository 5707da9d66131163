"""A commit is in the binary log before queries can see it. These functions wait out the difference."""

from __future__ import annotations

import time
from collections.abc import Callable, Hashable
from collections.abc import Set as AbstractSet
from dataclasses import replace

from tailrace.model.errors import Unavailable
from tailrace.sources.mysql import domains
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.position import Place
from tailrace.sources.mysql.session import Interrupted, Refused, Session

# The query's own lock on this table shows that locks are being recorded.
_LOCKS = """SELECT OBJECT_TYPE, OWNER_THREAD_ID, OWNER_EVENT_ID, OBJECT_INSTANCE_BEGIN
    FROM performance_schema.metadata_locks WHERE LOCK_STATUS = 'GRANTED'
    AND (OBJECT_TYPE = 'COMMIT' AND LOCK_TYPE = 'INTENTION_EXCLUSIVE' OR OBJECT_NAME = 'metadata_locks')"""


def await_visible(session: Session, place: Place) -> None:
    if place.mariadb and place.server == session.server:
        _wait(session, lambda: snapshot_place(session).order >= place.order)
    elif place.gtids is not None and not place.mariadb:
        wanted = GtidSet.parse(place.gtids)
        _wait(session, lambda: wanted <= executed(session))
    elif place.server != session.server:
        raise Unavailable(f"Another server now answers at {session.address}")
    elif not await_commits(session) and not _closed(session, place.file):
        raise Refused(
            "Without GTIDs, a snapshot needs to see the commits in flight or to rotate the binary log",
            "GRANT SELECT ON performance_schema.* or RELOAD ON *.* to the user.",
        )


def await_replayed(replica: Session, gtids: str) -> None:
    def replayed() -> bool:
        try:
            if replica.mariadb:
                return domains.covers(
                    domains.parse(replica.value("SELECT @@gtid_current_pos")), domains.parse(gtids)
                )
            return GtidSet.parse(gtids) <= executed(replica)
        except ValueError:
            raise Refused(
                f"The replica {replica.address} is of another make than its source",
                "Name a replica of that server.",
            ) from None

    try:
        _wait(replica, replayed)
    except Interrupted:
        raise
    except Unavailable:
        raise Unavailable(
            f"The replica {replica.address} has not caught up after {replica.address.timeout:g} seconds",
            "Check that it replicates from the source, or raise timeout in the URL.",
        ) from None


def snapshot_place(session: Session) -> Place:
    """MariaDB says up to where the open snapshot, or else a new one, sees its log."""
    status = dict(session.query("SHOW STATUS LIKE 'binlog_snapshot_%'"))
    return Place(session.server, status["Binlog_snapshot_file"], int(status["Binlog_snapshot_position"]))


def with_domains(session: Session, place: Place) -> Place:
    return replace(place, gtids=session.value("SELECT BINLOG_GTID_POS(%s, %s)", place.file, place.offset))


def _closed(session: Session, file: str) -> bool:
    """The server closes a file only when all of its transactions are committed."""
    return session.end().file != file or session.allowed("FLUSH BINARY LOGS") is not None


def await_commits(session: Session) -> bool:
    """Wait out the commits in flight now. False if they cannot be seen."""

    def in_flight() -> set[Hashable]:
        return {row for row in session.query(_LOCKS) if row[0] == "COMMIT"}

    if not (locks := session.allowed(_LOCKS)) or all(row[0] == "COMMIT" for row in locks):
        return False
    _outlast(session, {row for row in locks if row[0] == "COMMIT"}, in_flight)
    return True


def now(session: Session) -> Place:
    """The log's end. Its GTIDs, if it has any, include all before it, and maybe a few after it."""
    if session.mariadb:
        await_visible(session, end := session.end())
        return with_domains(session, end)
    numbered = session.value("SELECT @@gtid_mode") == "ON"
    end = session.end()
    if not numbered:
        await_commits(session)  # so that the catalog shows the DDL before `end`
        return end

    def owned() -> set[Hashable]:
        return set(_split_owned(session.value("SELECT @@global.gtid_owned")))

    _outlast(session, owned(), owned)
    return Place(end.server, end.file, end.offset, str(executed(session)))


def executed(session: Session) -> GtidSet:
    return GtidSet.parse(session.value("SELECT @@global.gtid_executed"))


def _split_owned(text: str) -> list[tuple[str, str]]:
    sources = (part.strip().split(":") for part in text.split(","))
    return [(uuid, item) for uuid, *items in sources for item in items if "#" in item]  # number#thread


def _outlast(session: Session, waiting: set[Hashable], current: Callable[[], AbstractSet[Hashable]]) -> None:
    def over() -> bool:
        if waiting:
            waiting.intersection_update(current())
        return not waiting

    _wait(session, over)


def _wait(session: Session, done: Callable[[], bool]) -> None:
    deadline, pause = time.monotonic() + session.address.timeout, 0.002
    while not done():
        if time.monotonic() > deadline:
            raise Unavailable(
                f"A commit in the binary log of {session.address} is still not visible",
                "Check whether it waits for a semi-synchronous replica.",
            )
        time.sleep(pause := min(pause * 2, 0.2))
