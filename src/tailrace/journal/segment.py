"""The bytes of a segment: magic, Arrow IPC streams, a JSON footer, then its length, its CRC and the magic."""

from __future__ import annotations

import json
import re
import struct
import uuid
from collections.abc import Sequence
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc
from zlib_ng.zlib_ng import crc32

from tailrace.journal import codec
from tailrace.journal.footers import parse_footer
from tailrace.journal.records import FORMAT, Blob, Footer, Piece
from tailrace.journal.store import Chunk, Store
from tailrace.model.errors import Compacted, Damaged, TailraceError
from tailrace.model.schema import Schema, TableId

MAGIC = b"TAILRACE"
_TRAILER = struct.Struct("<II8s")
_LIKELY_FOOTER = 8192
_LZ4 = pa.Codec("lz4", compression_level=-3)  # a fifth faster than the default, for 4% more bytes
_COMPRESS_FROM = 16_384
_LARGE = 2 << 20


class _Chunks(list[Chunk]):
    """A stream that keeps the buffers that it is given, and copies none."""

    closed = False

    def write(self, data: bytes | pa.Buffer) -> None:
        self.append(memoryview(data))


def to_ipc(data: pa.RecordBatch | pa.Table) -> bytes:
    return b"".join(_ipc_chunks(data))


def _ipc_chunks(data: pa.RecordBatch | pa.Table) -> list[Chunk]:
    size = data.get_total_buffer_size()
    options = pa.ipc.IpcWriteOptions(compression=_LZ4 if size >= _COMPRESS_FROM else None, use_threads=False)
    out: Any = _Chunks() if size >= _LARGE else pa.BufferOutputStream()
    with pa.ipc.new_stream(out, data.schema, options=options) as stream:
        stream.write(data)
    return out if isinstance(out, _Chunks) else [memoryview(out.getvalue())]


def from_ipc(data: bytes | pa.Buffer, fields: Sequence[str] | None = None) -> pa.Table:
    """Decode a stream, or only the named fields of it, in the order given."""
    options = pa.ipc.IpcReadOptions(use_threads=False)
    try:
        if fields is None:
            return pa.ipc.open_stream(data, options=options).read_all()
        schema = pa.ipc.open_stream(data).schema
        options.included_fields = [schema.get_field_index(name) for name in fields]
        return pa.ipc.open_stream(data, options=options).read_all().select(fields)
    except (pa.ArrowException, OSError) as error:
        raise Damaged(
            f"A batch in the journal has the right checksum, but Arrow cannot read it ({error})",
            "Check that the machine has memory to spare, or restore the journal from a backup.",
        ) from None


class Body:
    """The blobs of a file that is being made."""

    def __init__(self, file: str) -> None:
        self.file = file
        self._chunks: list[Chunk] = [MAGIC]
        self._length = len(MAGIC)

    def add(self, data: pa.RecordBatch | pa.Table) -> Blob:
        chunks, crc = _ipc_chunks(data), 0
        for chunk in chunks:
            crc = crc32(chunk, crc)
        blob = Blob(self.file, self._length, sum(map(len, chunks)), crc)
        self._chunks += chunks
        self._length += blob.length
        return blob

    def add_piece(self, table: TableId, schema: Schema, changes: pa.RecordBatch | pa.Table) -> Piece:
        absent, count, size = changes["absent"], len(changes), changes.nbytes
        if absent.null_count == count:
            return Piece(table, schema.id, count, size, self.add(changes))
        in_new = pc.max(changes["op"].filter(absent.is_valid())).as_py() > 0
        return Piece(table, schema.id, count, size, self.add(changes), partial="new" if in_new else "old")

    def take(self) -> list[Chunk]:
        """The bytes added since the last call."""
        chunks, self._chunks = self._chunks, []
        return chunks

    def unwritten(self, blob: Blob) -> bytes:
        """A blob of this file, before any `take`."""
        return b"".join(self._chunks)[blob.start : blob.start + blob.length]

    def seal(self, footer: Footer) -> list[Chunk]:
        encoded = codec.dump(footer)
        return [*self.take(), encoded, _TRAILER.pack(len(encoded), crc32(encoded), MAGIC)]


def new_file(folder: str) -> Body:
    """For blobs that lie outside segments, under a name that nobody else uses."""
    return Body(f"{folder}/{uuid.uuid4().hex}.arrows")


def read_footer(store: Store, name: str) -> Footer:
    return parse_footer(footer_bytes(store, name), store, name)


def footer_bytes(store: Store, name: str) -> bytes:
    tail = store.read(name, -_LIKELY_FOOTER)
    if len(tail) < _TRAILER.size or not tail.endswith(MAGIC):
        raise codec.damaged(store, name, "its end is missing")
    length, crc, _ = _TRAILER.unpack(tail[-_TRAILER.size :])
    if length + _TRAILER.size > len(tail):
        tail = store.read(name, -length - _TRAILER.size)
    encoded = tail[-length - _TRAILER.size : -_TRAILER.size]
    if crc32(encoded) != crc:
        raise codec.damaged(store, name, "its footer fails its checksum")
    # The version comes first in the footer, so that it is read before a layout that may have changed.
    if not encoded.startswith(b'{"format":%d,' % FORMAT):
        try:
            version = json.loads(encoded)["format"]
        except (ValueError, KeyError, TypeError):
            raise codec.damaged(store, name, "its footer has no format version") from None
        check_format(store, version)
    return encoded


def check_format(store: Store, version: object) -> None:
    if version not in range(1, FORMAT + 1):
        raise TailraceError(
            f"The journal {store.root} has format {version}, and this Tailrace reads up to {FORMAT}",
            "Upgrade Tailrace.",
        )


def read_blob(store: Store, blob: Blob) -> bytes:
    try:
        data = store.read(blob.file, blob.start, blob.length)
    except FileNotFoundError:
        if _is_swept(store, blob.file):
            raise Compacted(
                f"The journal file {store.root}/{blob.file} is missing, as it is after a compaction",
                "Try again. If it stays missing, restore it from a backup.",
            ) from None
        raise codec.damaged(store, blob.file, "it is missing") from None
    if crc32(data) != blob.crc:
        raise codec.damaged(store, blob.file, f"the data at byte {blob.start} fails its checksum")
    return data


def _is_swept(store: Store, file: str) -> bool:
    """Whether its track has a base, so that a slow reader may have outlasted it."""
    track = re.match(r"(?:.*?/)??partitions/[^/]+", file)
    return bool(track and store.names(f"{track[0]}/floor"))
