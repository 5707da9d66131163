"""Laying the changes made during a read over it: an anti-join on their keys, plus their last rows."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from tailrace.journal.fill import fill, parts
from tailrace.journal.records import Blob, Piece
from tailrace.model._encode import buckets
from tailrace.model.changes import Op, as_changes
from tailrace.model.fold import encoded, last_per_key, values_of
from tailrace.model.schema import Schema
from tailrace.reconcile.attempt import Attempt, slices


@dataclass(frozen=True, slots=True)
class Changed:
    """One share of the keys that changed, and the rows that they ended with."""

    keys: Blob
    rows: tuple[Piece, ...]


def last_rows(
    attempt: Attempt, reads: Sequence[Piece], window: Sequence[Piece], share: int, shares: int
) -> Changed | None:
    """Fold one share of the window's keys. None if a row's value is one that no read can vouch for."""
    track, schema = attempt.track, attempt.schema
    key = [column.field for column in schema.key_columns]
    earlier, folded = list(reads), []
    for part in parts(window):
        changes = pa.concat_tables(track.images(piece) for piece in part)
        unknown = np.zeros(len(changes), np.bool_)
        if any(piece.partial == "new" for piece in part):
            if _moves_a_partial_row(changes, schema):
                return None
            # A value that no image in the window has was the same throughout it, so the read has it right.
            changes, unknown = fill(track, schema, changes, reversed(earlier))
        changes = changes.append_column("unknown", pa.array(unknown))
        if shares > 1:
            changes = changes.filter(pc.equal(buckets(encoded(changes.select(key)), shares), share))
        folded.append(last_per_key(changes, schema))
        earlier += part
    last = last_per_key(pa.concat_tables(folded), schema)
    if pc.any(last["unknown"]).as_py():
        return None
    rows = last.filter(pc.greater(last["op"], 0)).select([column.field for column in schema.columns])
    body = attempt.new_file()
    keys = body.add(last.select(key))
    track.journal.store.create(body.file, body.take())
    pieces = attempt.write(slices(as_changes(rows, schema)))
    return Changed(keys, tuple(replace(piece, distinct=True) for piece in pieces))


def without_changed(attempt: Attempt, reads: Sequence[Piece], changed: Sequence[Blob]) -> list[Piece]:
    track, key = attempt.track, attempt.schema.key_columns
    fields = [column.field for column in key]
    result = list(reads)
    keys = [values_of(track.images(piece, fields), key) for piece in reads]
    ends = np.cumsum([len(of_piece) for of_piece in keys])
    for blob in changed:
        hits = pc.is_in(pa.chunked_array(keys), values_of(track.read(blob), key)).to_numpy()
        for i, of_piece in enumerate(np.split(hits, ends[:-1])):
            result[i] = result[i].without(BitMap(np.flatnonzero(of_piece)))
    return result


def _moves_a_partial_row(changes: pa.Table, schema: Schema) -> bool:
    """Such a row may have been in neither range when they were read, or another row in its place."""
    partial = changes["absent"].is_valid().to_numpy()
    afters = np.flatnonzero(partial & (changes["op"].to_numpy() == Op.AFTER))
    keys = values_of(changes, schema.key_columns)
    return not keys.take(afters).equals(keys.take(afters - 1))
