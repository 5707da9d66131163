"""A snapshot's data files with the position deletes that apply to each, and the entries of new ones."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Iterator, Set
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from pyiceberg import manifest
from pyiceberg.manifest import DataFileContent, FileFormat, ManifestEntry
from pyiceberg.typedef import Record
from pyroaring import BitMap64

from tailrace.sinks.lake.cache import FileCache
from tailrace.sinks.lake.iceberg.columns import encode_bounds
from tailrace.sinks.lake.parquet import opened
from tailrace.sinks.lake.positions import as_array, as_bitmap
from tailrace.sinks.lake.store import Store
from tailrace.sinks.lake.table import FIELD_ID, DataFile, Deletion, Layout, Marked, Partition, Version

_PATH_ID, _POSITION_ID = 2147483546, 2147483545
_DELETES = pa.schema(
    [
        pa.field("file_path", pa.dictionary(pa.int8(), pa.string()), False, {FIELD_ID: str(_PATH_ID)}),
        pa.field("pos", pa.int64(), False, {FIELD_ID: str(_POSITION_ID)}),
    ]
)
# A long list of deletes is left alone until the short one beside it has grown to this share of it.
LONG_LIST, _FOLD_AT = 4096, 1 / 8
_POSITIONS: FileCache[BitMap64] = FileCache(64 << 20)


@dataclass(frozen=True, slots=True)
class DeleteFile:
    path: str
    rows: int
    size: int
    shared: bool = False  # it may name other data files too


@dataclass(frozen=True, slots=True)
class NewDeletes:
    file: DeleteFile
    supersedes: tuple[str, ...]
    partition: Partition  # its data file's, or readers would not apply it


class Listing:
    def __init__(self, entries: Iterable[ManifestEntry]) -> None:
        self.entries: dict[str, ManifestEntry] = {}
        self.delete_entries: dict[str, ManifestEntry] = {}
        self.obstacle = ""
        for entry in entries:
            file = entry.data_file
            is_data = file.content == DataFileContent.DATA
            (self.entries if is_data else self.delete_entries)[file.file_path] = entry
            if file.content == DataFileContent.EQUALITY_DELETES:
                self.obstacle = "equality deletes"
            elif file.file_format != FileFormat.PARQUET:
                self.obstacle = f"{file.file_format.name} files"
        deletes = defaultdict(list)
        for entry in self.delete_entries.values():
            for path, delete in self._scope(entry):
                deletes[path].append(delete)
        self.files = {
            path: DataFile(
                path,
                entry.data_file.record_count,
                entry.data_file.file_size_in_bytes,
                sum(delete.rows for delete in deletes[path] if not delete.shared),
                tuple(deletes[path]),
                partition=_partition(entry),
            )
            for path, entry in self.entries.items()
        }

    def _scope(self, entry: ManifestEntry) -> Iterator[tuple[str, DeleteFile]]:
        file = entry.data_file
        lower, upper = (file.lower_bounds or {}).get(_PATH_ID), (file.upper_bounds or {}).get(_PATH_ID)
        only = lower.decode() if lower is not None and lower == upper else None
        delete = DeleteFile(file.file_path, file.record_count, file.file_size_in_bytes, shared=only is None)
        for path in self.entries if only is None else [only]:
            data = self.entries.get(path)
            if (
                data
                and (data.sequence_number or 0) <= (entry.sequence_number or 0)
                and _partition(data) == _partition(entry)
            ):
                yield path, delete

    def obsolete_deletes(self, removed: Set[str]) -> set[str]:
        """The delete files that apply to nothing once these data files are gone."""
        needed = {d.path for path, file in self.files.items() if path not in removed for d in file.deletes}
        return self.delete_entries.keys() - needed


def _partition(entry: ManifestEntry) -> Partition:
    record = entry.data_file.partition
    return tuple(record[index] for index in range(len(record)))


def keep_deletes(folder: str, listing: Listing) -> None:
    """Forget the folder's other delete files."""
    _POSITIONS.keep(folder, listing.delete_entries)


def dead_rows(store: Store, file: DataFile) -> BitMap64:
    dead = BitMap64()
    for delete in file.deletes or ():
        dead |= _positions(store, delete, file.path)
    return dead


def _positions(store: Store, delete: DeleteFile, data_path: str) -> BitMap64:
    if (known := _POSITIONS.get((delete.path, data_path))) is not None:
        return known
    positions = BitMap64()
    with opened(store, delete.path, read_dictionary=["file_path"]) as file:
        columns = ["pos", "file_path"] if delete.shared else ["pos"]
        for batch in file.iter_batches(1 << 20, columns=columns, use_threads=False):
            ours = batch.filter(pc.equal(batch["file_path"], data_path)) if delete.shared else batch
            positions |= as_bitmap(ours["pos"].to_numpy())
    return _remember(delete.path, data_path, positions)


def _remember(path: str, data_path: str, positions: BitMap64) -> BitMap64:
    size = min(2 * len(positions), positions.max() // 8) if positions else 0
    return _POSITIONS.put((path, data_path), positions, size)


def write_deletes(version: Version, deletion: Deletion) -> Marked:
    """Folds in the file's earlier deletes, so that it never has more than two lists of ours."""
    data, dead = deletion.file, deletion.dead
    own = sorted((delete for delete in data.deletes or () if not delete.shared), key=lambda d: d.rows)
    if own and own[-1].rows >= LONG_LIST and len(dead) - own[-1].rows < own[-1].rows * _FOLD_AT:
        dead = dead - _positions(version.store, own.pop(), data.path)
    paths = pa.DictionaryArray.from_arrays(np.zeros(len(dead), np.int8), [data.path])
    path = version.new_path("-deletes.parquet")
    with version.store.create(path) as stream:
        pq.write_table(
            pa.Table.from_arrays([paths, as_array(dead)], schema=_DELETES),
            stream,
            data_page_version="1.0",
            use_dictionary=["file_path"],
            write_statistics=False,
            store_schema=False,
        )
        size = stream.tell()
    _remember(path, data.path, dead)
    superseded = tuple(delete.path for delete in own)
    return Marked(path, NewDeletes(DeleteFile(path, len(dead), size), superseded, data.partition))


def describe_data(file: DataFile, layout: Layout) -> manifest.DataFile:
    assert file.stats is not None
    values, nulls, nans, lower, upper = {}, {}, {}, {}, {}
    for field in layout.fields:
        stats, id, kind = file.stats[field.column.id], field.ids[0], field.column.type
        if kind.startswith("list"):  # metrics are for leaves
            continue
        values[id], nulls[id] = file.rows, stats.nulls
        if kind.startswith("float"):
            nans[id] = stats.nans
        if pair := encode_bounds(stats, kind):
            lower[id], upper[id] = pair
    metrics = {"value_counts": values, "null_value_counts": nulls, "nan_value_counts": nans}
    return _entry(
        DataFileContent.DATA, file, file.partition, lower_bounds=lower, upper_bounds=upper, **metrics
    )


def describe_deletes(new: NewDeletes, data_path: str) -> manifest.DataFile:
    # With the whole path as both bounds, readers open it for that data file alone.
    bounds = {_PATH_ID: data_path.encode()}
    counts = {"value_counts": dict.fromkeys((_PATH_ID, _POSITION_ID), new.file.rows)}
    counts["null_value_counts"] = {_PATH_ID: 0, _POSITION_ID: 0}
    content = DataFileContent.POSITION_DELETES
    return _entry(content, new.file, new.partition, lower_bounds=bounds, upper_bounds=bounds, **counts)


def _entry(
    content: DataFileContent, file: DataFile | DeleteFile, partition: Partition, **metrics: object
) -> manifest.DataFile:
    return manifest.DataFile.from_args(
        2,
        content=content,
        file_path=file.path,
        file_format=FileFormat.PARQUET,
        partition=Record(*partition),
        record_count=file.rows,
        file_size_in_bytes=file.size,
        **metrics,
    )
