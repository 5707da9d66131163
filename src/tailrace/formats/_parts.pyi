from collections.abc import Iterable

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

class Part:
    length: int

class Joined(Part):
    def __init__(self, pieces: Iterable[bytes | Part]) -> None: ...

class Taken(Part):
    def __init__(self, part: Part, rows: NDArray[np.int64], otherwise: bytes = b"") -> None: ...

class Values(Part):
    def __init__(self, array: pa.Array) -> None: ...

class Verbatim(Values): ...

def render(part: Part, rows: NDArray[np.int64]) -> pa.Array: ...
def changed(columns: Iterable[Values], rows: NDArray[np.int64]) -> NDArray[np.bool_]: ...
