"""Messages as JSON lines."""

from __future__ import annotations

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc


def lines(records: pa.Table) -> memoryview:
    """Each value and a line feed. A tombstone has no line."""
    values = records["value"].drop_null().combine_chunks()
    if not len(values):
        return memoryview(b"")
    ended = pc.binary_join_element_wise(values, *(pa.scalar(text, values.type) for text in (b"", b"\n")))
    _, offsets, data = ended.buffers()
    return memoryview(data)[: np.frombuffer(offsets, np.int64)[len(ended)]]
