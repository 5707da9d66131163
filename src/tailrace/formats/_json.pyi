from collections.abc import Sequence
from typing import Literal, TypeAlias

import pyarrow as pa

Style: TypeAlias = Literal["plain", "number", "json", "set", "clock", "wkt"]

class Cells:
    def __init__(self, array: pa.Array, style: Style = "plain", digits: int = 0) -> None: ...

def objects(
    members: Sequence[tuple[str, Cells]], rows: pa.Array, unlike: pa.Array | None = None
) -> pa.Array: ...
