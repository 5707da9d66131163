from tailrace.model.schema import Column
from tailrace.sources.native.batches import TableBuilder

class RowReader:
    def __init__(
        self,
        builder: TableBuilder,
        cells: list[tuple[Column, int | None]],
        constants: list[tuple[int, bytes | None]],
        from_log: bool,
    ) -> None: ...
    def put_result(self, response: bytes) -> None: ...
