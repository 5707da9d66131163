"""Messages as JSON lines."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def lines(records: pa.Table) -> memoryview:
    """Each value and a line feed. A tombstone has no line."""
    values = records["value"].drop_null().combine_chunks()
    ending = (pa.scalar(text, values.type) for text in (b"", b"\n"))
    return contiguous(pc.binary_join_element_wise(values, *ending)) if len(values) else memoryview(b"")


def contiguous(values: pa.Array) -> memoryview:
    """The bytes of a large_binary array's values, one after another."""
    _, offsets, data = values.buffers()
    ends = np.frombuffer(offsets, np.int64)[values.offset :]
    return memoryview(data or b"").cast("B")[ends[0] : ends[len(values)]]
