from collections.abc import Sequence

from tailrace.model.schema import Schema, TableId
from tailrace.sources.native.batches import Gatherer, TableBuilder

class Target:
    builder: TableBuilder
    def __init__(
        self, gatherer: Gatherer, table: TableId, schema: Schema, codecs: Sequence[tuple[int, int]]
    ) -> None: ...
