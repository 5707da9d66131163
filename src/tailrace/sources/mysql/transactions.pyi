import pyarrow as pa

from tailrace.model.events import Event
from tailrace.sources.mysql.progress import Progress
from tailrace.sources.native.batches import Gatherer

SCHEMA: pa.Schema

class Transactions:
    gatherer: Gatherer
    def __init__(self, progress: Progress) -> None: ...
    def emit(self, event: Event) -> None: ...
    def row(self) -> pa.RecordBatch: ...
    def take(self, largest: int) -> list[Event]: ...
