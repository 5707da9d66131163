import pyarrow as pa

from tailrace.formats._parts import Values

class Cells(Values):
    def __init__(self, array: pa.Array, nullable: bool = True) -> None: ...
