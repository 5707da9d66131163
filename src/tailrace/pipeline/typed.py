"""One table's changes as typed rows, for people's own streaming queries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from tailrace.journal import Journal, fill
from tailrace.journal.records import NUMBERS_PER_IMAGE, Blob, Piece
from tailrace.journal.select import find_tables
from tailrace.journal.track import Track
from tailrace.model.changes import Op, as_rows, conform
from tailrace.model.errors import ConfigError
from tailrace.model.schema import Schema, TableId

_NAMES = {
    Op.DELETE: "delete",
    Op.TRUNCATE: "truncate",
    Op.INSERT: "insert",
    Op.AFTER: "update",
    Op.READ: "read",
}
_OPS = pa.array([_NAMES.get(op) for op in sorted(Op)])


@dataclass(frozen=True)
class ChangeReader(DataSourceStreamReader):
    """An offset is a segment, so a micro-batch holds whole transactions."""

    track: Track
    table: TableId
    schema: Schema

    @classmethod
    def of(cls, folder: str, name: str) -> ChangeReader:
        journal = Journal.open(folder)
        found = [(track, state) for track, states in find_tables(journal, [name]).items() for state in states]
        if len(found) > 1:
            names = ", ".join(str(state.table) for _, state in found[:5])
            raise ConfigError(f"'{name}' names more than one table: {names}", "Give one table's full name.")
        ((track, state),) = found
        return cls(track, state.table, journal.schema(state.schema))

    def spark_schema(self) -> StructType:
        row = pa.struct([(column.name, column.arrow) for column in self.schema.columns])
        fields = [("op", pa.string()), ("id", pa.int64()), ("transaction", pa.string())]
        fields += [("commit_time", pa.timestamp("us", "UTC")), ("before", row), ("after", row)]
        return from_arrow_schema(pa.schema(fields), prefer_timestamp_ntz=True)

    def initialOffset(self) -> dict[str, Any]:
        return {"journal": self.track.journal.id, "segment": 0}

    def latestOffset(self) -> dict[str, Any]:
        return {"journal": self.track.journal.id, "segment": self.track.head()}

    def partitions(self, start: dict[str, Any], end: dict[str, Any]) -> Sequence[InputPartition]:
        if start["journal"] != self.track.journal.id:
            raise ConfigError("This checkpoint belongs to another journal", "Use a new checkpointLocation.")
        transactions = {
            piece: group.transactions
            for footer in self.track.footers(start["segment"], end["segment"])
            for group in footer.groups
            for piece in group.pieces
            if piece.table == self.table and piece.number is not None and piece.rows
        }
        runs = list(fill.parts(transactions)) or [[]]
        return [InputPartition([(piece, transactions[piece]) for piece in run]) for run in runs]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        pieces: list[tuple[Piece, Blob | None]] = partition.value
        completed = fill.each_complete(self.track, [piece for piece, _ in pieces])
        for (piece, transactions), changes in zip(pieces, completed, strict=True):
            yield from self._typed(piece, conform(changes, self.schema), transactions).to_batches()

    def _typed(self, piece: Piece, changes: pa.Table, blob: Blob | None) -> pa.Table:
        assert piece.number is not None
        ops = changes["op"].to_numpy()
        last = np.flatnonzero(ops != Op.BEFORE)  # each change's last image
        ops = ops[last]
        first = last - (ops == Op.AFTER)
        rows = as_rows(changes, self.schema).combine_chunks().to_batches()[0].to_struct_array()
        transactions = self.track.transactions(blob).take(changes["transaction"].take(last))
        return pa.table(
            {
                "op": _OPS.take(ops - min(Op)),
                "id": piece.number + NUMBERS_PER_IMAGE * first,
                "transaction": transactions["id"],
                "commit_time": transactions["commit_time"],
                "before": rows.take(pa.array(first, mask=(ops != Op.AFTER) & (ops != Op.DELETE))),
                "after": rows.take(pa.array(last, mask=ops <= 0)),
            }
        )
