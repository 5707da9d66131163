"""What a source's log says, in terms that hold for every source."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias

import pyarrow as pa

from tailrace.model.schema import Schema, TableId

# A place in a source's log, as JSON. Only its source looks inside; it must hold no secret.
Position: TypeAlias = dict[str, Any]


@dataclass(frozen=True, slots=True)
class Rows:
    """Images of one table. An update's two images are never in different batches."""

    table: TableId
    schema: Schema
    batch: pa.RecordBatch  # of `batch_schema(schema)`
    substituted: int = 0  # values that no column type can hold, replaced by the documented rule


@dataclass(frozen=True, slots=True)
class Changes:
    """Whole, committed transactions. Each `Rows` has its table's current schema."""

    rows: Sequence[Rows]
    transactions: pa.RecordBatch  # of `TRANSACTIONS`, and maybe further columns


@dataclass(frozen=True, slots=True)
class Fragment:
    """Part of a transaction that is too large to hold, or whose outcome comes later.

    Forgotten by a restart unless `Prepared`, so the position must stay before an unprepared one.
    """

    name: str
    rows: Sequence[Rows]


@dataclass(frozen=True, slots=True)
class Prepared:
    """The fragments of `name` outlive restarts until they are committed or aborted."""

    name: str


@dataclass(frozen=True, slots=True)
class Committed:
    name: str
    transactions: pa.RecordBatch  # one row


@dataclass(frozen=True, slots=True)
class Aborted:
    """Undo the images of `name` from `order` on: a rollback, or one to a savepoint."""

    name: str
    order: int = 0


@dataclass(frozen=True, slots=True)
class Truncated:
    table: TableId
    transactions: pa.RecordBatch  # one row


@dataclass(frozen=True, slots=True)
class Found:
    """The table is captured from here on. It needs a snapshot unless the log shows it being made `empty`."""

    table: TableId
    schema: Schema
    empty: bool = False


@dataclass(frozen=True, slots=True)
class Altered:
    """The schema from here on. Old rows keep their values by column id; new columns have `initial` ones.

    The key and the type of each id stay. Any other change is `Unreadable`.
    """

    table: TableId
    schema: Schema


@dataclass(frozen=True, slots=True)
class Unreadable:
    """The log does not tell what happened to the table: hold it until it is repaired.

    Comes before the `Changes` that hold other images of the same transaction, and again whenever an image
    of the held table is skipped. `schema` is the best one known from here on.
    """

    table: TableId
    cause: str
    schema: Schema | None = None


@dataclass(frozen=True, slots=True)
class Stale:
    """Rows may have changed unlogged, as by a foreign key's cascade. What the log does give is still right.

    The table stays live, and is compared with the source now and then. Give this in each step in which it
    may have happened, no earlier than the step with that transaction's commit.
    """

    table: TableId
    cause: str


@dataclass(frozen=True, slots=True)
class Doubted:
    """Withhold the table's changes until `Confirmed`, or `Unreadable`, says whether they were read right."""

    table: TableId
    cause: str


@dataclass(frozen=True, slots=True)
class Confirmed:
    """Ends a doubt with no need to read the table. Does nothing to a table held for any other reason."""

    table: TableId


@dataclass(frozen=True, slots=True)
class Gone:
    """The table was dropped, renamed or is no longer selected. Destinations keep what they have."""

    table: TableId
    cause: str


@dataclass(frozen=True, slots=True)
class Notice:
    """Something that the operator should be told once."""

    text: str


Event: TypeAlias = (
    Changes
    | Fragment
    | Prepared
    | Committed
    | Aborted
    | Truncated
    | Found
    | Altered
    | Unreadable
    | Stale
    | Doubted
    | Confirmed
    | Gone
    | Notice
)


@dataclass(frozen=True, slots=True)
class Step:
    """Events in log order and the position after them. The journal stores both or neither."""

    events: Sequence[Event]
    position: Position
    lag: float | None = None  # seconds behind the server, if known
