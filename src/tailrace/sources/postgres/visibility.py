"""Waiting until queries see what the log has given. A commit is logged before it becomes visible."""

from __future__ import annotations

import time

from tailrace.model.errors import Unavailable
from tailrace.model.schema import TableId
from tailrace.sources.postgres.session import Session

_PATIENCE = 60.0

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
