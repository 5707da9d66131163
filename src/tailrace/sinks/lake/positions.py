"""Row numbers, between bitmaps and NumPy, without a Python object for each."""

from __future__ import annotations

from array import array

import numpy as np
from numpy.typing import NDArray
from pyroaring import BitMap64


def as_bitmap(positions: NDArray[np.int64]) -> BitMap64:
    return BitMap64(array("Q", positions.astype(np.uint64).tobytes()))


def as_array(bitmap: BitMap64) -> NDArray[np.int64]:
    return np.frombuffer(bitmap.to_array(), np.int64) if bitmap else np.empty(0, np.int64)
