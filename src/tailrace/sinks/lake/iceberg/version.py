"""One version of an Iceberg table, wherever its metadata is kept.

Our bookkeeping is in table properties, which outlive compaction and expiry. A commit of properties alone
would check nothing, so each commit adds a snapshot, if only an empty one.
"""

# pyiceberg's models take their field names, but declare only their hyphenated aliases.
# mypy: disable-error-code="call-arg"
from __future__ import annotations

import secrets
import uuid
from abc import abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import cached_property, partial

from pyiceberg.manifest import DataFile as Entry
from pyiceberg.manifest import ManifestContent, ManifestFile
from pyiceberg.partitioning import PartitionSpec
from pyiceberg.schema import Schema as IcebergSchema
from pyiceberg.table import update
from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.snapshots import Operation, Snapshot, Summary
from pyiceberg.table.sorting import UNSORTED_SORT_ORDER
from pyiceberg.table.update import TableRequirement, TableUpdate
from pyroaring import BitMap64

from tailrace.model.errors import TailraceError
from tailrace.model.partitioning import columns_of
from tailrace.model.schema import Schema
from tailrace.model.transforms import Term
from tailrace.sinks.lake import clock
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.iceberg import files
from tailrace.sinks.lake.iceberg.columns import Columns, decode_bound, properties_of
from tailrace.sinks.lake.iceberg.expiry import expiry
from tailrace.sinks.lake.iceberg.files import Listing
from tailrace.sinks.lake.iceberg.manifests import SnapshotWriter, entries_in, keep_manifests, manifests_in
from tailrace.sinks.lake.iceberg.specs import spec_for
from tailrace.sinks.lake.store import name_of
from tailrace.sinks.lake.sweep import is_ours
from tailrace.sinks.lake.table import (
    Change,
    DataFile,
    Deletion,
    Field,
    Layout,
    Mark,
    Marked,
    Stats,
    Version,
    levels_of,
)

_LISTINGS: Cache[tuple[str, Listing]] = Cache(50_000)  # the last of each table, in files
_WRITERS = 8
_NUMBERS = ("plan", "end", "rows", "snapshot", "sequence")


class IcebergVersion(Version):
    def __init__(self, metadata: TableMetadata | None) -> None:
        self._metadata = metadata
        self._snapshot = metadata.current_snapshot() if metadata else None
        self._properties = properties = metadata.properties if metadata else {}
        self.id = (metadata.table_uuid, metadata.current_snapshot_id) if metadata else None
        self.written = metadata.last_updated_ms if metadata else 0
        self._columns = Columns(metadata)
        self._numbers = {name: int(properties.get(f"tailrace.{name}", -1)) for name in _NUMBERS}
        self.mark = None
        if "tailrace.owner" in properties and self._columns.schema:
            owner, table = properties["tailrace.owner"], properties.get("tailrace.table", "")
            plan, end, rows, *_ = self._numbers.values()
            self.mark = Mark(owner, table, self._columns.schema, plan, end, rows)

    @property
    def data_folder(self) -> str:
        return f"{self.root}/data"

    @abstractmethod
    def _swap(self, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]) -> None:
        """Try once to put new metadata in place of this."""

    @property
    def _manifests(self) -> list[ManifestFile]:
        return manifests_in(self.store, self._snapshot.manifest_list) if self._snapshot else []

    @cached_property
    def _listing(self) -> Listing:
        if self._metadata is None or self._snapshot is None:
            return Listing(())
        table, name = self._metadata.table_uuid, self._snapshot.manifest_list
        if (known := _LISTINGS.get(table)) and known[0] == name:
            return known[1]
        listing = Listing(entry for manifest in self._manifests for entry in entries_in(self.store, manifest))
        _LISTINGS.put(table, (name, listing), len(listing.entries) + len(listing.delete_entries))
        keep_manifests(name, self._manifests)
        files.keep_deletes(self.data_folder, listing)
        return listing

    @property
    def files(self) -> Mapping[str, DataFile]:
        return self._listing.files

    def check(self) -> None:
        if self._metadata is None:
            return
        if self._metadata.format_version != 2:
            obstacle = f"format version {self._metadata.format_version}"
        elif not (obstacle := self._listing.obstacle):
            return
        raise TailraceError(
            f"The Iceberg table {self.root} now has {obstacle}, which Tailrace cannot honour",
            "Take that off the table, or delete the table and Tailrace writes it again.",
        )

    def edited(self) -> bool | None:
        assert self._metadata
        snapshot, ours = self._snapshot, self._numbers["snapshot"]
        if snapshot is None or self._columns.altered():
            return True
        while snapshot.snapshot_id != ours:
            older = (snapshot.sequence_number or 0) <= self._numbers["sequence"]
            if older or not snapshot.summary or snapshot.summary.operation != Operation.REPLACE:
                return True
            if snapshot.parent_snapshot_id == ours:
                break
            snapshot = self._metadata.snapshot_by_id(snapshot.parent_snapshot_id or -1)
            if snapshot is None:
                return None
        return False

    def stored_layout(self) -> Layout:
        return self._columns.stored_layout()

    def layout(self, schema: Schema, terms: Sequence[Term], replace: bool) -> Layout:
        fields = self._columns.layout(schema).fields
        return Layout(schema, fields, True, levels_of(terms, columns_of(terms, schema, self.root), fields))

    def is_partitioned_as(self, layout: Layout) -> bool:
        assert self._metadata
        live = (m for m in self._manifests if m.has_added_files() or m.has_existing_files())
        used = {self._metadata.default_spec_id, *(manifest.partition_spec_id for manifest in live)}
        return used == {spec_for(layout, self._metadata).spec_id}

    def bounds(self, file: DataFile, field: Field) -> Stats:
        entry = self._listing.entries[file.path].data_file
        lower, upper = ((side or {}).get(field.ids[0]) for side in (entry.lower_bounds, entry.upper_bounds))
        return Stats(
            lower=decode_bound(lower, field.column.type), upper=decode_bound(upper, field.column.type)
        )

    def dead_rows(self, file: DataFile) -> BitMap64:
        return files.dead_rows(self.store, file)

    def write_deletes(self, deletions: Sequence[Deletion]) -> dict[str, Marked]:
        with ThreadPoolExecutor(_WRITERS) as threads:  # each file waits for a sync or a request
            each = threads.map if len(deletions) > 1 else map
            marked = each(partial(files.write_deletes, self), deletions)
            return dict(zip((deletion.file.path for deletion in deletions), marked, strict=True))

    def commit(self, change: Change) -> None:
        old = self._metadata
        schema = self._columns.describe(
            change.layout, max(s.schema_id for s in old.schemas) + 1 if old else 0
        )
        spec = spec_for(change.layout, old)
        updates: list[TableUpdate] = []
        same = [known for known in old.schemas if known.fields == schema.fields] if old else []
        if old is None:
            updates += self._creation(schema, spec)
        elif not same:
            updates += update.AddSchemaUpdate(schema_=schema), update.SetCurrentSchemaUpdate(schema_id=-1)
        elif (schema := same[-1]).schema_id != old.current_schema_id:
            updates.append(update.SetCurrentSchemaUpdate(schema_id=schema.schema_id))
        if old and spec.spec_id not in old.specs():
            updates += update.AddPartitionSpecUpdate(spec=spec), update.SetDefaultSpecUpdate(spec_id=-1)
        elif old and spec.spec_id != old.default_spec_id:
            updates.append(update.SetDefaultSpecUpdate(spec_id=spec.spec_id))
        snapshot, mark = self._write_snapshot(change, schema, spec), change.mark
        numbers = mark.plan, mark.end, mark.rows, snapshot.snapshot_id, snapshot.sequence_number
        properties = {f"tailrace.{name}": str(number) for name, number in zip(_NUMBERS, numbers, strict=True)}
        properties |= {
            "tailrace.owner": mark.owner,
            "tailrace.table": mark.table,
            **properties_of(change.layout),
        }
        updates += (
            update.AddSnapshotUpdate(snapshot=snapshot),
            update.SetSnapshotRefUpdate(
                ref_name="main", type=SnapshotRefType.BRANCH, snapshot_id=snapshot.snapshot_id
            ),
            update.SetPropertiesUpdate(updates=dict(properties.items() - self._properties.items())),
        )
        if old is None:
            self._swap([update.AssertCreate()], updates)
            return
        requirements: list[TableRequirement] = [
            update.AssertTableUUID(uuid=old.table_uuid),
            update.AssertRefSnapshotId(ref="main", snapshot_id=old.current_snapshot_id),
            update.AssertCurrentSchemaId(current_schema_id=old.current_schema_id),
            update.AssertLastAssignedFieldId(last_assigned_field_id=old.last_column_id),
            update.AssertDefaultSpecId(default_spec_id=old.default_spec_id),
        ]
        if spec.spec_id not in old.specs():
            last = old.last_partition_id
            requirements.append(update.AssertLastAssignedPartitionId(last_assigned_partition_id=last))
        self._swap(requirements, [*updates, *expiry(old, snapshot.timestamp_ms, change.history)])

    def _creation(self, schema: IcebergSchema, spec: PartitionSpec) -> Iterator[TableUpdate]:
        yield update.AssignUUIDUpdate(uuid=uuid.uuid4())
        yield update.UpgradeFormatVersionUpdate(format_version=2)
        yield update.AddSchemaUpdate(schema_=schema)
        yield update.SetCurrentSchemaUpdate(schema_id=-1)
        yield update.AddPartitionSpecUpdate(spec=spec)
        yield update.SetDefaultSpecUpdate(spec_id=-1)
        yield update.AddSortOrderUpdate(sort_order=UNSORTED_SORT_ORDER)
        yield update.SetDefaultSortOrderUpdate(sort_order_id=-1)
        yield update.SetLocationUpdate(location=self.root)
        yield update.SetPropertiesUpdate(updates={"write.metadata.previous-versions-max": "10"})

    def _write_snapshot(self, change: Change, schema: IcebergSchema, spec: PartitionSpec) -> Snapshot:
        old, listing = self._metadata, self._listing
        id, sequence = secrets.randbits(63), old.next_sequence_number() if old else 1
        parent = self._snapshot.snapshot_id if self._snapshot else None
        data = [files.describe_data(file, change.layout) for file in change.added]
        deletes = [files.describe_deletes(marked.note, path) for path, marked in change.marked.items()]
        removed = set(change.removed)
        obsolete = listing.obsolete_deletes(removed)
        obsolete.update(path for marked in change.marked.values() for path in marked.note.supersedes)

        # Those of another spec lose all their files, and its columns may be gone, so they are just left out.
        manifests = [manifest for manifest in self._manifests if manifest.partition_spec_id == spec.spec_id]
        writer = SnapshotWriter(self, schema, spec, id, sequence)
        writer.carry_over(ManifestContent.DATA, manifests, data, removed)
        writer.carry_over(ManifestContent.DELETES, manifests, deletes, obsolete)
        manifest_list = writer.finish(parent)
        self.store.secure(writer.paths)

        operation = Operation.APPEND
        if removed or deletes:
            operation = Operation.OVERWRITE if data else Operation.DELETE
        data += [entry.data_file for path, entry in listing.entries.items() if path not in removed]
        deletes += [entry.data_file for path, entry in listing.delete_entries.items() if path not in obsolete]
        return Snapshot(
            snapshot_id=id,
            parent_snapshot_id=parent,
            sequence_number=sequence,
            timestamp_ms=max(clock.now(), self.written + 1),
            manifest_list=manifest_list,
            summary=Summary(operation, **_totals(data, deletes), **{"tailrace.plan": str(change.mark.plan)}),
            schema_id=schema.schema_id,
        )

    def expire(self, history: int) -> set[str] | None:
        """Each commit has expired its share of snapshots."""
        assert self._metadata
        if self._properties.get("gc.enabled", "true").lower() != "true":
            return None
        lists = [snapshot.manifest_list for snapshot in self._metadata.snapshots]
        manifests = {manifest for path in lists for manifest in manifests_in(self.store, path)}
        paths = {*lists, *(manifest.manifest_path for manifest in manifests)}
        paths.update(
            entry.data_file.file_path for each in manifests for entry in entries_in(self.store, each)
        )
        paths.update(entry.metadata_file for entry in self._metadata.metadata_log)
        paths.update(each.statistics_path for each in self._metadata.partition_statistics)
        return set(map(name_of, paths))

    def may_delete(self, path: str, written: int) -> bool:
        return is_ours(name_of(path)) or path.endswith((".parquet", ".avro"))


def _totals(data: Sequence[Entry], deletes: Sequence[Entry]) -> dict[str, str]:
    totals = {
        "total-records": sum(file.record_count for file in data),
        "total-files-size": sum(file.file_size_in_bytes for file in (*data, *deletes)),
        "total-data-files": len(data),
        "total-delete-files": len(deletes),
        "total-position-deletes": sum(file.record_count for file in deletes),
        "total-equality-deletes": 0,
    }
    return {name: str(total) for name, total in totals.items()}
