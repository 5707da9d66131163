"""A catalog's FileIO as a `Store`."""

from __future__ import annotations

import os
from collections.abc import Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any

from pyarrow import fs
from pyiceberg.io import FileIO
from pyiceberg.io.pyarrow import PyArrowFileIO

from tailrace.buckets.folders import make_folder, sync
from tailrace.model.errors import TailraceError
from tailrace.sinks.lake.store import LOCAL, Missing, explained, is_local, local


class FileIOStore:
    """An object store's writes are durable once closed. A local folder's must be synced."""

    def __init__(self, io: FileIO) -> None:
        self._io = io

    @contextmanager
    def open(self, path: str) -> Iterator[Any]:
        with explained("read", path), self._io.new_input(path).open() as stream:
            yield stream

    @contextmanager
    def create(self, path: str, durable: bool = True) -> Iterator[Any]:
        with explained("write", path):
            if is_local(path):
                make_folder(os.path.dirname(local(path)))
            try:
                with self._io.new_output(path).create(overwrite=True) as stream:
                    yield stream
                if durable and is_local(path):
                    sync(local(path))
            except BaseException:
                with suppress(TailraceError):
                    self.delete(path)
                raise

    def secure(self, paths: Iterable[str]) -> None:
        paths = list(paths)
        LOCAL.secure(filter(is_local, paths))
        for path in paths:
            with explained("read", path):
                if not is_local(path) and not self._io.new_input(path).exists():
                    raise Missing(path)

    def walk(self, folder: str) -> Iterator[tuple[str, int]]:
        """FileIO cannot list, so this asks the file system under it, if that is of a known kind."""
        scheme, netloc, inner = PyArrowFileIO.parse_location(folder, self._io.properties)
        with explained("list", folder):
            if isinstance(self._io, PyArrowFileIO):
                system = self._io.fs_by_scheme(scheme, netloc)
            elif get_fs := getattr(self._io, "get_fs", None):
                system = fs.PyFileSystem(fs.FSSpecHandler(get_fs(scheme)))
            else:
                return
            for info in system.get_file_info(fs.FileSelector(inner, allow_not_found=True, recursive=True)):
                if info.is_file and info.mtime_ns is not None and info.path.startswith(inner):
                    yield folder + info.path.removeprefix(inner), info.mtime_ns // 1_000_000

    def delete(self, path: str) -> None:
        with suppress(Missing), explained("delete", path):
            self._io.delete(path)
