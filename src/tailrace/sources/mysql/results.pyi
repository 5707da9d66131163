from tailrace.model.events import Rows
from tailrace.model.schema import Schema, TableId
from tailrace.sources.mysql.packets import Window

class ResultDecoder:
    window: Window
    started: bool
    finished: bool
    statement: bytes
    def __init__(self, table: TableId, schema: Schema, statement: bytes = b"") -> None: ...
    def run(self, limit: int) -> bool: ...
    def take(self) -> list[Rows]: ...
