"""Waiting until queries see what the log has given. A commit is logged before it becomes visible."""

from __future__ import annotations

import time

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.events import Position
from tailrace.model.schema import TableId
from tailrace.sources.postgres.session import Session

_PATIENCE = 60.0
_SYSTEM = "(SELECT system_identifier::text FROM pg_control_system())"

# A transaction keeps its locks until it is visible. Prepared ones have them too.
_WRITERS = """
WITH locks AS MATERIALIZED (SELECT * FROM pg_locks WHERE granted)
SELECT DISTINCT own.transactionid::text, n.nspname::text, c.relname::text
FROM locks own JOIN locks held USING (virtualtransaction)
  LEFT JOIN pg_class c ON c.oid = coalesce(pg_partition_root(held.relation), held.relation)
  LEFT JOIN pg_namespace n ON n.oid = c.relnamespace
WHERE own.locktype = 'transactionid' AND own.mode = 'ExclusiveLock'
  AND held.locktype = 'relation' AND held.mode NOT IN ('AccessShareLock', 'RowShareLock')
  AND held.database = (SELECT oid FROM pg_database WHERE datname = current_database())
  AND c.relkind IN ('r', 'p') AND c.relpersistence = 'p' AND c.oid >= 16384
"""
_OPEN = """
SELECT transactionid::text, pid FROM pg_locks
WHERE locktype = 'transactionid' AND mode = 'ExclusiveLock' AND granted AND transactionid::text = ANY(%s)
"""


def await_writers(session: Session, every_table: bool = False) -> None:
    """Wait out the transactions that are writing to selected tables now.

    That includes those which began before their table was published, whose first rows the log lacks.
    """
    settings = session.settings
    xids = [
        xid
        for xid, schema, name in session.query(_WRITERS)
        if every_table or TableId(settings.database, name, schema) in settings.spec.tables
    ]
    deadline, pause = time.monotonic() + _PATIENCE, 0.005
    while xids and (still := session.query(_OPEN, [xids])):
        if time.monotonic() > deadline:
            xid, pid = still[0]
            who = f"process {pid}" if pid else "see pg_prepared_xacts"
            raise Unavailable(
                f"Transaction {xid} ({who}) has written to a table of {settings.database} and is still open",
                "The table is read once it has ended.",
            )
        time.sleep(pause)
        pause = min(0.25, pause * 2)


def replay_mark(primary: Session) -> Position:
    return {"lsn": primary.mark()["lsn"], "system": primary.value(f"SELECT {_SYSTEM}")}


def await_replayed(replica: Session, mark: Position) -> None:
    name = ":".join(replica.settings.replica.values())
    if replica.query(f"SELECT pg_is_in_recovery(), {_SYSTEM}") != [(True, mark["system"])]:
        raise TailraceError(f"The replica {name} is not a standby of the source", "Name a physical standby.")
    deadline = time.monotonic() + _PATIENCE
    while not replica.value("SELECT pg_last_wal_replay_lsn() >= %s::pg_lsn", [mark["lsn"]]):
        if time.monotonic() > deadline:
            raise Unavailable(
                f"The replica {name} has not caught up after {_PATIENCE:g} seconds", "Check its replication."
            )
        time.sleep(0.05)
