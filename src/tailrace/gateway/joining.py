"""One table's consecutive strands as one, whose messages are those that each would have had alone."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa

from tailrace.model.stream import Strand, Stretch

Part = tuple[Stretch, Strand]


def joinable(first: Part, other: Part) -> bool:
    """`first` must be joinable with itself."""
    stretch, strand = other
    if strand.snapshot or strand.row_places is not None or stretch.transactions["commit_time"].null_count:
        return False
    return strand.schema == first[1].schema and stretch.transactions.schema == first[0].transactions.schema


def joined(parts: Sequence[Part]) -> Stretch:
    stretches, strands = [stretch for stretch, _ in parts], [strand for _, strand in parts]
    images, places = (pa.concat_tables(getattr(s, name) for s in strands) for name in ("images", "places"))
    counts, rows = [len(stretch.transactions) for stretch in stretches], [len(s.images) for s in strands]
    among_all = images["transaction"].to_numpy() + np.repeat(np.cumsum(counts) - counts, rows)
    used, indexes = np.unique(among_all, return_inverse=True)  # the rest are other tables'
    for name, values in ("transaction", indexes), ("order", np.arange(len(images))):
        at = images.schema.get_field_index(name)
        images = images.set_column(at, images.field(at), pa.array(values, images.field(at).type))
    return replace(
        stretches[0],
        strands=[replace(strands[0], images=images.combine_chunks(), places=places.combine_chunks())],
        transactions=pa.concat_tables(stretch.transactions for stretch in stretches).take(used),
        times=pa.array(np.repeat([stretch.time for stretch in stretches], counts)[used]),
    )
