from collections.abc import Sequence

import pyarrow as pa

from tailrace.model.schema import TableId
from tailrace.sources.native.batches import Gatherer
from tailrace.sources.postgres._inbox import Inbox
from tailrace.sources.postgres._values import Target

TRANSACTIONS: pa.Schema

class Route:
    table: TableId
    target: Target | None
    cause: str
    last_commit: int
    def __init__(
        self, table: TableId = ..., target: Target | None = None, places: Sequence[int] = (), cause: str = ""
    ) -> None: ...

class Decoder:
    gatherer: Gatherer
    lsn: int
    commit_lsn: int
    xid: int
    lag: float
    skipped: set[Route]
    recent_xid: int
    reply_wanted: bool
    halt: bool
    def __init__(self, lsn: int) -> None: ...
    def route(self, oid: int, route: Route) -> None: ...
    def run(self, inbox: Inbox, limit: int) -> bytes | None: ...
    def commit(self) -> None: ...
    def take_transaction(self) -> pa.RecordBatch: ...
