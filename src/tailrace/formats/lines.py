"""Messages as JSON lines, and the bytes behind an array of messages."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def lines(records: pa.Table) -> memoryview:
    """Each value and a line feed. A tombstone has no line."""
    values = records["value"].drop_null().combine_chunks()
    ending = (pa.scalar(text, values.type) for text in (b"", b"\n"))
    return contiguous(pc.binary_join_element_wise(values, *ending)) if len(values) else memoryview(b"")


def contiguous(values: pa.Array) -> memoryview:
    """The bytes of a large_binary array's values, one after another."""
    offsets = offsets_of(values)
    return memoryview(values.buffers()[2] or b"").cast("B")[offsets[0] : offsets[-1]]


def offsets_of(values: pa.Array) -> NDArray[np.int64]:
    """In a large_binary or large_string array's data: where each value starts, and where the last ends."""
    return np.frombuffer(values.buffers()[1], np.int64)[values.offset :][: len(values) + 1]
