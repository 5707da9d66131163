from tailrace.sources.mysql.values import Codec
from tailrace.sources.native.batches import TableBuilder

class RowDecoder:
    table: TableBuilder
    codecs: list[Codec]
    def __init__(self, table: TableBuilder, sizes: list[int], hashes: int = 0) -> None: ...
