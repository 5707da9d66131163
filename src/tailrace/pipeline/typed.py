"""One table's changes as typed rows, for people's own streaming queries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from pyspark.sql.datasource import DataSourceStreamReader, InputPartition
from pyspark.sql.pandas.types import from_arrow_schema
from pyspark.sql.types import StructType

from tailrace.formats.typed import typed, typed_schema
from tailrace.journal import Journal, fill
from tailrace.journal.records import Blob, Piece
from tailrace.journal.select import find_tables
from tailrace.journal.track import Track
from tailrace.model.changes import conform
from tailrace.model.errors import ConfigError
from tailrace.model.schema import Schema, TableId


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
        return from_arrow_schema(typed_schema(self.schema), prefer_timestamp_ntz=True)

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
        for (piece, blob), changes in zip(pieces, completed, strict=True):
            assert piece.number is not None
            images = conform(changes, self.schema)
            yield from typed(images, self.schema, piece.number, self.track.transactions(blob)).to_batches()
