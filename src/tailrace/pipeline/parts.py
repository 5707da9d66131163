"""A plan's parts as freight: each is its header, and then its Arrow batches as they lie in the journal."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import chain, groupby
from typing import Any

import pyarrow as pa

from tailrace.journal import Journal, fill
from tailrace.journal.segment import from_ipc, to_ipc
from tailrace.journal.track import Track, unskipped
from tailrace.model.changes import conform
from tailrace.model.merging import as_merged
from tailrace.pipeline import freight
from tailrace.pipeline.batches import Header, Part
from tailrace.pipeline.jobs import guarded_items, raise_any

_JOINED_BYTES = 8 << 20


def to_rows(journal: Journal, parts: Sequence[Part]) -> Iterator[pa.RecordBatch]:
    return freight.to_rows(
        (number, item)
        for number, part in enumerate(parts)
        for item in chain([part.header], guarded_items(partial(_encoded, journal, part)))
    )


def from_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Header, Iterator[pa.Table]]]:
    for _, items in groupby(freight.from_rows(batches), lambda item: item[0]):
        header: Header = next(items)[1]
        yield header, _decoded(header, items)  # noqa: B031 (the rest of the group)


def _encoded(journal: Journal, part: Part) -> Iterator[tuple[bytes, str]]:
    if part.header.origin is None:
        yield from ((to_ipc(changes), "") for changes in _merged(journal, part))
        return
    for share in part.shares:
        track = Track(journal, share.track)
        if share.partial:
            yield from ((to_ipc(c), "") for _, c in fill.complete(track, share.pieces))
        else:
            blobs = track.blobs(piece.blob for piece in share.pieces if piece.blob)
            yield from zip(blobs, (piece.skip for piece in share.pieces), strict=True)


def _merged(journal: Journal, part: Part) -> Iterator[pa.Table]:
    """Members' images, joined: most are a few rows each."""
    plain = (piece.blob for share in part.shares if not share.partial for piece in share.pieces if piece.blob)
    blobs = Track(journal, "").blobs(plain)
    gathered: list[pa.Table] = []
    size = 0
    for share in part.shares:
        assert share.member is not None
        own = journal.schema(share.member.schema)
        if share.partial:
            batches = [changes for _, changes in fill.complete(Track(journal, share.track), share.pieces)]
        else:
            batches = [unskipped(from_ipc(next(blobs)), piece.skip) for piece in share.pieces]
        changes = pa.concat_tables(conform(changes, own) for changes in batches)
        gathered.append(as_merged(changes, own, share.member.values, part.header.batch.schema))
        size += share.size
        if size >= _JOINED_BYTES or share is part.shares[-1]:
            yield pa.concat_tables(gathered).combine_chunks()
            gathered, size = [], 0


def _decoded(header: Header, items: Iterable[tuple[int, Any]]) -> Iterator[pa.Table]:
    for _, item in items:
        raise_any([item])
        data, skip = item
        yield conform(unskipped(from_ipc(data), skip), header.batch.schema)
