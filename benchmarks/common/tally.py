"""Counts and checksums that a database, a JSON consumer and Arrow can each work out for themselves.

A row's checksum is the CRC-32 of its values as text, joined by `|`, with timestamps in microseconds since
1970. Sums need no order. Keep NULLs, quotes and floats that print differently out of the data.
"""

from __future__ import annotations

import zlib
from dataclasses import dataclass

import pyarrow as pa
import pyarrow.compute as pc

from benchmarks.common import Failed


@dataclass(frozen=True)
class Tally:
    """Some changes. A table's content counts as its inserts."""

    inserts: int = 0
    updates: int = 0
    deletes: int = 0
    checksum: int = 0  # of the new rows less that of the old: so also of the table after less before

    @property
    def changes(self) -> int:
        return self.inserts + self.updates + self.deletes

    @property
    def images(self) -> int:
        return self.changes + self.updates

    def __add__(self, other: Tally) -> Tally:
        return Tally(
            self.inserts + other.inserts,
            self.updates + other.updates,
            self.deletes + other.deletes,
            self.checksum + other.checksum,
        )


def checksum(rows: pa.Table | pa.RecordBatch) -> int:
    texts = [
        (column.cast(pa.int64()) if pa.types.is_timestamp(column.type) else column).cast(pa.string())
        for column in rows.columns
    ]
    lines = pc.binary_join_element_wise(*texts, "|", null_handling="replace", null_replacement="NULL")
    return sum(map(zlib.crc32, lines.cast(pa.binary()).to_pylist()))


def verify(contender: str, found: Tally, expected: Tally) -> None:
    if found != expected:
        raise Failed(f"{contender} gave a wrong result: {found}, not {expected}")
