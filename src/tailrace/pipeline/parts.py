"""The DataFrame rows that carry a plan's parts.

One query serves any number of tables, so a row holds an Arrow batch as it lies in the journal. Each part
is a header row and then its batches, all in one Spark partition.
"""

from __future__ import annotations

import pickle
from collections.abc import Iterable, Iterator, Sequence
from functools import partial
from itertools import groupby

import pyarrow as pa

from tailrace.journal import Journal, fill
from tailrace.journal.segment import from_ipc, to_ipc
from tailrace.journal.track import Track, unskipped
from tailrace.model.changes import conform
from tailrace.model.errors import TailraceError
from tailrace.model.merging import as_merged
from tailrace.pipeline.batches import Header, Part
from tailrace.pipeline.jobs import guarded_items, rows_of

_JOINED_BYTES = 8 << 20
ROWS = "part int, header binary, data binary, skip string"
_ROWS = pa.schema(
    [("part", pa.int32()), ("header", pa.binary()), ("data", pa.binary()), ("skip", pa.string())]
)


def to_rows(journal: Journal, parts: Sequence[Part]) -> Iterator[pa.RecordBatch]:
    for number, part in enumerate(parts):
        rows = [(number, pickle.dumps(part.header), b"", "")]
        for item in guarded_items(partial(_encoded, journal, part)):
            if isinstance(item, TailraceError):
                rows.append((number, pickle.dumps(item), b"", ""))
            else:
                rows.append((number, b"", *item))
            if len(rows[-1][2]) > 1 << 20:  # send large ones at once, and small ones together
                yield pa.record_batch(list(zip(*rows, strict=True)), schema=_ROWS)
                rows = []
        if rows:
            yield pa.record_batch(list(zip(*rows, strict=True)), schema=_ROWS)


def from_rows(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Header, Iterator[pa.Table]]]:
    for _, rows in groupby(rows_of(batches), lambda row: row[0]):
        header: Header = pickle.loads(next(rows)[1])
        yield header, _decoded(header, rows)  # noqa: B031 (the rest of the group)


def _encoded(journal: Journal, part: Part) -> Iterator[tuple[bytes, str]]:
    if part.header.origin is None:
        yield from ((to_ipc(changes).to_pybytes(), "") for changes in _merged(journal, part))
        return
    for share in part.shares:
        track = Track(journal, share.track)
        if share.partial:
            yield from ((to_ipc(c).to_pybytes(), "") for _, c in fill.complete(track, share.pieces))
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


def _decoded(header: Header, rows: Iterable[tuple[int, bytes, bytes, str]]) -> Iterator[pa.Table]:
    for _, error, data, skip in rows:
        if error:
            raise pickle.loads(error)
        yield conform(unskipped(from_ipc(data), skip), header.batch.schema)
