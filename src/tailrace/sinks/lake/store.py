"""The lake sinks' file I/O, and its local form. Paths are text, spelt as the table's metadata spells them."""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Iterable, Iterator
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any, Protocol

import pyarrow as pa

from tailrace.buckets import folders
from tailrace.buckets.folders import make_folder, sync
from tailrace.model.errors import Unavailable

# We read little more than the keys of such a file again. Cached, it would only push the journal out.
_BULKY = 16 << 20


class Missing(Unavailable):
    """A file is gone, most likely because the version that named it has been cleaned up."""

    def __init__(
        self, path: str, remedy: str = "If this lasts, delete the table to have it rewritten."
    ) -> None:
        super().__init__(f"The lake file {path} is missing", remedy)
        self.args = (path, remedy)
        self.path = path


class Store(Protocol):
    def open(self, path: str) -> AbstractContextManager[Any]:
        """A seekable stream."""

    def create(self, path: str, durable: bool = True) -> AbstractContextManager[Any]:
        """A stream to a file that is replaced if it exists, and removed if the block fails."""

    def secure(self, paths: Iterable[str]) -> None:
        """Before a commit names new files: see that they are still there, and will be after a power cut."""

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """Each file below `folder`, with the time it was written."""

    def delete(self, path: str) -> None:
        """Remove a file if it exists."""


def read(store: Store, path: str) -> bytes:
    with store.open(path) as stream:
        return bytes(stream.read())


def write(store: Store, path: str, data: bytes | pa.Buffer, durable: bool = True) -> None:
    with store.create(path, durable) as stream:
        stream.write(data)


def is_local(path: str) -> bool:
    return path.startswith(("/", "file:/"))


def local(path: str) -> str:
    return re.sub(r"^file:/+", "/", path)


def name_of(path: str) -> str:
    return path.rpartition("/")[2]


@contextmanager
def explained(verb: str, path: str) -> Iterator[None]:
    try:
        yield
    except FileNotFoundError:
        raise Missing(path) from None
    except OSError as error:
        raise folders.failure(verb, path, error) from None


class LocalStore:
    """A `Store` that can also decide a race, which a table without a catalog needs."""

    @contextmanager
    def open(self, path: str) -> Iterator[Any]:
        with explained("read", path), pa.OSFile(local(path)) as stream:
            yield stream

    @contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[Any]:
        path = local(path)
        with explained("write", path):
            make_folder(os.path.dirname(path))
            try:
                with pa.OSFile(path, "wb") as stream:
                    yield stream
                    if durable:
                        os.fsync(stream.fileno())
                        if stream.tell() >= _BULKY and hasattr(os, "posix_fadvise"):
                            os.posix_fadvise(stream.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
            except BaseException:
                with suppress(OSError):
                    os.unlink(path)
                raise

    def secure(self, paths: Iterable[str]) -> None:
        folders = set()
        for path in map(local, paths):
            with explained("write", path):
                os.utime(path)  # others' vacuums go by age, and a long batch's first files have waited
            folders.add(os.path.dirname(path))
        for folder in folders:
            with explained("write", folder):
                sync(folder)

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        for parent, _, names in os.walk(local(folder)):
            for name in names:
                with suppress(FileNotFoundError):
                    yield f"{parent}/{name}", os.lstat(f"{parent}/{name}").st_mtime_ns // 1_000_000

    def delete(self, path: str) -> None:
        with explained("delete", path):
            for each in (local(path), _checksum(local(path))):
                with suppress(FileNotFoundError):
                    os.unlink(each)

    def names(self, folder: str) -> list[str]:
        with suppress(Missing), explained("list", folder):
            return os.listdir(folder)
        return []

    def stamp(self, path: str) -> Hashable | None:
        """What tells a file from a later one of the same name. None if there is none."""
        with suppress(Missing), explained("read", path):
            status = os.stat(path)
            return status.st_ino, status.st_mtime_ns, status.st_size
        return None

    def publish(self, path: str, data: bytes | pa.Buffer) -> bool:
        """Make a file appear whole and durably, unless its name is taken."""
        with explained("write", path):
            return folders.publish(path, data)

    def replace(self, path: str, data: bytes) -> None:
        """Swap a file's content at once."""
        with explained("write", path), folders.draft(os.path.dirname(path), data) as draft:
            with suppress(FileNotFoundError):
                os.unlink(_checksum(path))
            os.replace(draft, path)


LOCAL = LocalStore()


def _checksum(path: str) -> str:
    """Spark leaves one of these beside each local file, and refuses a file that no longer matches it."""
    folder, name = os.path.split(path)
    return f"{folder}/.{name}.crc"
