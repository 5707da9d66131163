"""Deletion vectors: the bitmaps of dead rows, their files and their descriptors."""

from __future__ import annotations

import struct
import uuid
import zlib
from collections.abc import Sequence
from urllib.parse import unquote

from pyroaring import BitMap64

from tailrace.model.errors import Damaged
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.delta.log import Action
from tailrace.sinks.lake.objects import store_of
from tailrace.sinks.lake.store import is_local, read, write
from tailrace.sinks.lake.table import REWRITE, Deletion, Marked

_MAGIC = struct.pack("<I", 1681511377)
_Z85 = "0123456789abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ.-:+=^!/*?&<>()[]{}@%$#"
_DIGITS = {character: value for value, character in enumerate(_Z85)}
_POWERS = [85**power for power in (4, 3, 2, 1, 0)]
_FILES: Cache[bytes] = Cache(64 << 20)


def z85_encode(data: bytes) -> str:
    return "".join(
        _Z85[word // power % 85] for (word,) in struct.iter_unpack(">I", data) for power in _POWERS
    )


def z85_decode(text: str) -> bytes:
    words = (sum(_DIGITS[text[i + j]] * _POWERS[j] for j in range(5)) for i in range(0, len(text), 5))
    return b"".join(word.to_bytes(4) for word in words)


def file_of(root: str, vector: Action) -> str | None:
    """None for a vector that is held in the log."""
    place: str = vector["pathOrInlineDv"]
    if vector["storageType"] == "u":
        name = f"deletion_vector_{uuid.UUID(bytes=z85_decode(place[-20:]))}.bin"
        return "/".join(filter(None, (root, place[:-20], name)))
    return unquote(place) if vector["storageType"] == "p" else None


def read_vector(root: str, vector: Action) -> BitMap64:
    size, path = vector["sizeInBytes"], file_of(root, vector)
    if path is None:
        data, intact = z85_decode(vector["pathOrInlineDv"])[:size], True
    else:
        framed = _read_range(path, vector.get("offset", 1), size + 8)
        data = framed[4:-4]
        intact = framed == _frame(data) and len(data) == size
    if not intact or not data.startswith(_MAGIC):
        raise Damaged(f"A deletion vector in {path or root} is damaged", REWRITE)
    return BitMap64.deserialize(data[4:])


def _read_range(path: str, start: int, length: int) -> bytes:
    store = store_of(path)
    if is_local(path):
        with store.open(path) as stream:
            return bytes(stream.read_at(length, start))
    # One file holds the vectors of many data files, and each would cost a request.
    if (content := _FILES.get(path)) is None:
        content = read(store, path)
        _FILES.put(path, content, len(content))
    return content[start : start + length]


def write_vectors(root: str, deletions: Sequence[Deletion]) -> dict[str, Marked]:
    """All in one file, whose name starts in a way that upkeep knows as ours."""
    name = z85_encode(b"\x7a\x11" + uuid.uuid4().bytes[2:])
    place = {"storageType": "u", "pathOrInlineDv": name}
    path = file_of(root, place)
    assert path
    content, marked = bytearray(b"\x01"), {}
    for deletion in deletions:
        deletion.dead.run_optimize()
        data = _MAGIC + deletion.dead.serialize()
        note = {**place, "offset": len(content), "sizeInBytes": len(data), "cardinality": len(deletion.dead)}
        marked[deletion.file.path] = Marked(path, note)
        content += _frame(data)
    write(store_of(path), path, bytes(content))
    return marked


def _frame(data: bytes) -> bytes:
    return len(data).to_bytes(4) + data + zlib.crc32(data).to_bytes(4)
