from collections.abc import Callable

import pyarrow as pa

from tailrace.model.events import Changes, Rows
from tailrace.model.schema import Schema, TableId

class BatchBuilder:
    schema: pa.Schema
    width: int
    def __init__(
        self, schema: pa.Schema, converters: dict[int, Callable[[pa.Array], pa.Array]] | None = None
    ) -> None: ...

class Gatherer:
    transactions: BatchBuilder
    count: int
    size: int
    def __init__(self, transactions: pa.Schema = ...) -> None: ...
    def mark(self) -> int: ...
    def roll_back(self, mark: int = 0) -> None: ...
    def take_changes(self) -> Changes | None: ...
    def take_fragment(self) -> list[Rows]: ...
    def take_transaction(self) -> pa.RecordBatch: ...

class TableBuilder:
    table: TableId
    schema: Schema
    width: int
    def __init__(
        self,
        gatherer: Gatherer,
        table: TableId,
        schema: Schema,
        converters: dict[int, Callable[[pa.Array], pa.Array]] | None = None,
    ) -> None: ...
