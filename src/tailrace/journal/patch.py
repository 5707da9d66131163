"""A difference that was found at one segment, made fit to deliver at a later one."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap

from tailrace.journal.fill import parts
from tailrace.journal.records import Piece
from tailrace.journal.requests import Patch
from tailrace.journal.track import Track
from tailrace.model.fold import values_of


def rebase(track: Track, patch: Patch, through: int) -> Patch:
    """Leave out the rows that changed meanwhile: the log has put those right.

    It has not if it gave only part of a row, or if the table has no key. Then the patch is `void`.
    """
    if not patch.pieces or patch.void:
        return patch
    later = track.delivered(patch.through, through, {patch.table}).get(patch.table, [])
    schema = track.journal.schema(patch.pieces[0].schema)
    if any(piece.schema != schema.id for piece in later):
        return replace(patch, void=True)
    if any(piece.truncate for piece in later):
        return replace(patch, through=through, pieces=())
    fields = [column.field for column in schema.identity]

    def keys(images: Sequence[pa.Table]) -> pa.Array:
        return values_of(pa.concat_tables(images), schema.identity)

    pieces = list(patch.pieces)
    for part in parts(piece for piece in later if piece.rows):
        changed = keys([track.images(piece, fields) for piece in part])
        for i, piece in enumerate(pieces):
            assert piece.blob is not None
            hits = pc.is_in(keys([track.read(piece.blob, fields)]), changed).to_numpy(zero_copy_only=False)
            pieces[i] = piece.without(BitMap(np.flatnonzero(hits)))
            if pieces[i].rows < piece.rows and not (schema.key and _whole(part)):
                return replace(patch, void=True)
    return replace(patch, through=through, pieces=tuple(piece for piece in pieces if piece.rows))


def _whole(pieces: Sequence[Piece]) -> bool:
    return all(piece.partial != "new" for piece in pieces)
