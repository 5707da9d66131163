"""Which keyed messages a run of images gives, and their numbers. The Debezium and flat formats share it."""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.formats._parts import Values, changed
from tailrace.formats.encoder import RANKS
from tailrace.formats.rows import single
from tailrace.model.changes import Op
from tailrace.model.schema import Schema, TableId

Numbers = NDArray[np.int64]

LETTERS = "dutcur"  # Debezium's names of the operations, by `Op` from the lowest
_RANK = 2  # leaves room before a change for the beginning of its transaction


@dataclass(frozen=True, slots=True)
class Events:
    # By image. An update that is told as a delete and an insert has those operations.
    ops: Numbers
    numbers: Numbers
    transactions: Numbers
    moved: Numbers  # the first images of such updates
    # By message: the image of its key, and of its value. Each is -1 if there is none.
    images: Numbers
    keys: Numbers
    values: Numbers
    tombstones: NDArray[np.bool_]
    ranks: Numbers

    @property
    def letters(self) -> Numbers:
        """By image, its place in `LETTERS`."""
        return self.ops - int(Op.DELETE)

    @property
    def befores(self) -> Numbers:
        """By image, that of its change's old row, or -1."""
        rows = np.arange(len(self.ops))
        return np.where(self.ops == int(Op.AFTER), rows - 1, np.where(self.ops == int(Op.DELETE), rows, -1))

    @property
    def afters(self) -> Numbers:
        return np.where(self.ops > 0, np.arange(len(self.ops)), -1)

    def columns(self) -> dict[str, object]:
        """Those of `ranked` that do not depend on the format."""
        return {
            "number": self.numbers[self.images] + self.tombstones,
            "transaction": self.transactions[self.images].astype(np.int32),
            "rank": self.ranks,
        }


def events_of(
    schema: Schema,
    images: pa.Table,
    numbers: Numbers,
    *,
    tombstones: bool,
    truncates: bool,
    split: bool = False,
) -> Events:
    """`numbers` are the images'. An update is split if its key changes, and with `split` always."""
    ops, transactions, orders = (
        images[name].to_numpy().astype(np.int64) for name in ("op", "transaction", "order")
    )
    moved = np.flatnonzero(ops == int(Op.BEFORE))
    if len(moved) and not split:
        moved = moved[changed([Values(single(images[c.field])) for c in schema.key_columns], moved)]
    ops[moved], ops[moved + 1] = int(Op.DELETE), int(Op.INSERT)
    counts = np.array([1 + tombstones, 0, truncates, 1, 1, 1])[ops - int(Op.DELETE)]
    rows = np.arange(len(ops))
    numbers = numbers[rows - (ops == int(Op.AFTER))]
    rows = rows.repeat(counts)
    again = np.zeros(len(rows), np.bool_)
    again[1:] = rows[1:] == rows[:-1]
    keys = np.where(ops[rows] != int(Op.TRUNCATE) if schema.key else False, rows, -1)
    ranks = orders[rows] * RANKS + _RANK + again
    return Events(ops, numbers, transactions, moved, rows, keys, np.where(again, -1, rows), again, ranks)


def spread(keyed: NDArray[np.bool_], table: TableId) -> pa.Array | None:
    """Messages without a key go to one partition for each table, so that they stay in order."""
    if keyed.all():
        return None
    return pa.array(np.full(len(keyed), zlib.crc32(str(table).encode())), pa.int64(), mask=keyed)


def commit_times(transactions: pa.Table, otherwise: int) -> Numbers:
    """In microseconds."""
    times = single(transactions["commit_time"]).view(pa.int64())
    result: Numbers = (times.fill_null(otherwise) if times.null_count else times).to_numpy()
    return result
