import numpy as np
from numpy.typing import NDArray

class Cells:
    def __init__(self, starts: NDArray[np.int64], lengths: NDArray[np.int64], data: memoryview) -> None: ...

def frame(
    deltas: NDArray[np.int64],
    keys: Cells,
    values: Cells,
    headers: NDArray[np.int64],
    names: Cells,
    contents: Cells,
) -> tuple[bytes, NDArray[np.int64]]: ...
