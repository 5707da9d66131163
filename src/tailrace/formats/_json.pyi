from collections.abc import Sequence
from typing import Literal, TypeAlias

import pyarrow as pa

from tailrace.formats._parts import Values

Style: TypeAlias = Literal["plain", "number", "json", "set", "clock", "wkt", "iso", "java"]

class Cells(Values):
    def __init__(self, array: pa.Array, style: Style = "plain", digits: int = 0) -> None: ...

def objects(
    members: Sequence[tuple[str, Cells]], rows: pa.Array, unlike: pa.Array | None = None
) -> pa.Array: ...
