from tailrace.sources.mysql.values import Codec
from tailrace.sources.native.batches import TableBuilder

class RowReader:
    def __init__(
        self,
        builder: TableBuilder,
        codecs: list[Codec | None],
        constants: list[tuple[int, bytes | None]],
        from_log: bool,
    ) -> None: ...
    def put_result(self, response: bytes) -> None: ...
