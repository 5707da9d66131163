"""Reading and writing manifests and their lists, through a `Store`. pyiceberg does the Avro."""

from __future__ import annotations

import io
from collections.abc import Callable, Sequence, Set
from typing import Any, TypeVar

from pyiceberg.avro.file import AvroFile
from pyiceberg.io import InputFile, OutputFile
from pyiceberg.manifest import (
    DataFile,
    ManifestContent,
    ManifestEntry,
    ManifestEntryStatus,
    ManifestFile,
    ManifestWriterV2,
    read_manifest_list,
    write_manifest_list,
)
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema

from tailrace.model.errors import Damaged, TailraceError
from tailrace.sinks.lake.cache import FileCache
from tailrace.sinks.lake.store import Store, read, write
from tailrace.sinks.lake.table import REWRITE, Version

T = TypeVar("T")
MAX_ENTRIES = 1000
_FEW_ENTRIES = 4
_ENTRIES: FileCache[list[ManifestEntry]] = FileCache(500_000)  # in files times columns
_LISTS: FileCache[list[ManifestFile]] = FileCache(50_000)


class _Bytes(InputFile, OutputFile):
    """A file in memory, and a FileIO that has only that file."""

    def __init__(self, location: str, data: bytes = b"") -> None:
        super().__init__(location)
        self.data = data

    def __len__(self) -> int:
        return len(self.data)

    def exists(self) -> bool:
        return True

    def open(self, seekable: bool = True) -> Any:
        return io.BytesIO(self.data)

    def create(self, overwrite: bool = False) -> Any:
        file = self

        class Stream(io.BytesIO):
            def close(self) -> None:
                if not self.closed:
                    file.data = self.getvalue()
                super().close()

        return Stream()

    def to_input_file(self) -> InputFile:
        return self

    def new_input(self, location: str) -> InputFile:
        return self


def _is_whole(path: str, data: bytes) -> bool:
    """pyiceberg takes a cut file for a shorter one. A whole one ends with the marker from its header."""
    if data.count(data[-16:]) > 1:
        return True
    with AvroFile[Any](_Bytes(path, data)) as file:  # Java writes an empty list as a header alone
        return file.header.sync == data[-16:]


def _parse(store: Store, path: str, parser: Callable[[Any], T], size: int | None = None) -> T:
    data = read(store, path)
    try:
        if size not in (None, len(data)) or not _is_whole(path, data):
            raise ValueError("it is cut short")
        return parser(_Bytes(path, data))
    except TailraceError:
        raise
    except Exception as error:  # the decoder has no error of its own
        raise Damaged(f"The manifest {path} is damaged: {error}", REWRITE) from None


def manifests_in(store: Store, path: str) -> list[ManifestFile]:
    if (known := _LISTS.get(path)) is not None:
        return known
    manifests = _parse(store, path, lambda file: list(read_manifest_list(file)))
    return _LISTS.put(path, manifests, len(manifests))


def entries_in(store: Store, manifest: ManifestFile) -> list[ManifestEntry]:
    """The live ones, with their inherited numbers filled in."""
    if not manifest.has_added_files() and not manifest.has_existing_files():
        return []
    if (known := _ENTRIES.get(manifest.manifest_path)) is not None:
        return known
    entries = _parse(store, manifest.manifest_path, manifest.fetch_manifest_entry, manifest.manifest_length)
    return _remember(manifest, entries)


def _remember(manifest: ManifestFile, entries: list[ManifestEntry]) -> list[ManifestEntry]:
    weight = sum(8 + len(entry.data_file.value_counts or ()) for entry in entries)
    return _ENTRIES.put(manifest.manifest_path, entries, weight)


def keep_manifests(path: str, manifests: Sequence[ManifestFile]) -> None:
    """Forget all that were read from this list's folder, but for it and its own."""
    folder = path.rpartition("/")[0]
    _LISTS.keep(folder, {path})
    _ENTRIES.keep(folder, {manifest.manifest_path for manifest in manifests})


class _DeletesWriter(ManifestWriterV2):
    def content(self) -> ManifestContent:
        return ManifestContent.DELETES

    @property
    def _meta(self) -> dict[str, str]:
        return {**super()._meta, "content": "deletes"}


class SnapshotWriter:
    """Writes the manifests of one new snapshot."""

    def __init__(self, version: Version, schema: Schema, spec: PartitionSpec, id: int, sequence: int) -> None:
        self._version, self._schema, self._spec = version, schema, spec
        self._id, self._sequence = id, sequence
        self._manifests: list[ManifestFile] = []
        self.paths: list[str] = []

    def carry_over(
        self,
        content: ManifestContent,
        old: Sequence[ManifestFile],
        added: Sequence[DataFile],
        removed: Set[str],
    ) -> None:
        """Rewrite the manifests that lose a file, and merge in those no larger than what is being written.

        So a manifest at least doubles whenever its entries are copied only to merge them.
        """
        store = self._version.store
        taken: list[ManifestEntry] = []
        clean = []
        for manifest in old:
            if manifest.content == content and (entries := entries_in(store, manifest)):
                if removed and any(entry.data_file.file_path in removed for entry in entries):
                    taken += entries
                else:
                    clean.append((manifest, entries))
        for manifest, entries in sorted(clean, key=lambda pair: len(pair[1])):
            writing = len(added) + len(taken)
            if (
                writing
                and len(entries) <= max(writing, _FEW_ENTRIES)
                and writing + len(entries) <= MAX_ENTRIES
            ):
                taken += entries
            else:
                self._manifests.append(manifest)
        new = [self._added(file) for file in added]
        for start in range(0, len(new) + len(taken), MAX_ENTRIES):
            self._write(content, (new + taken)[start : start + MAX_ENTRIES], removed)

    def _added(self, file: DataFile) -> ManifestEntry:
        return ManifestEntry(ManifestEntryStatus.ADDED, self._id, self._sequence, self._sequence, file)

    def _write(self, content: ManifestContent, entries: Sequence[ManifestEntry], removed: Set[str]) -> None:
        file = _Bytes(self._new_path())
        kind = ManifestWriterV2 if content == ManifestContent.DATA else _DeletesWriter
        # pyiceberg makes a block of each entry, and compressing those one by one gains little.
        with kind(self._spec, self._schema, file, self._id, "null") as writer:
            for entry in entries:
                if entry.data_file.file_path in removed:
                    writer.delete(entry)
                elif entry.snapshot_id == self._id:  # its numbers are inherited
                    writer.add(ManifestEntry(entry.status, self._id, None, None, entry.data_file))
                else:
                    writer.existing(entry)
        write(self._version.store, file.location, file.data)
        self._manifests.append(writer.to_manifest_file())
        _remember(
            self._manifests[-1], [entry for entry in entries if entry.data_file.file_path not in removed]
        )

    def finish(self, parent: int | None) -> str:
        """Write the manifest list, and give its path."""
        file = _Bytes(self._new_path())
        with write_manifest_list(2, file, self._id, parent, self._sequence, "null") as writer:
            writer.add_manifests(self._manifests)
            numbered = [writer.prepare_manifest(manifest) for manifest in self._manifests]
        write(self._version.store, file.location, file.data)
        _LISTS.put(file.location, numbered, len(numbered))
        return file.location

    def _new_path(self) -> str:
        self.paths.append(self._version.new_path(".avro", f"{self._version.root}/metadata"))
        return self.paths[-1]
