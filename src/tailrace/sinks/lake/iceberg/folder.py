"""An Iceberg table without a catalog: version N is `metadata/vN.metadata.json`, created only if absent.

A process remembers the newest version and looks only for those after it. Old ones are removed oldest first:
while the remembered file is there, none after it is missing. Otherwise a listing decides, never the hint.
"""

from __future__ import annotations

import os
import re
from collections.abc import Hashable, Sequence
from dataclasses import dataclass
from itertools import takewhile

from pydantic import ValidationError as InvalidJson
from pyiceberg.exceptions import ValidationError
from pyiceberg.schema import Schema
from pyiceberg.table.metadata import TableMetadata, TableMetadataUtil, TableMetadataV1
from pyiceberg.table.update import TableRequirement, TableUpdate, update_table_metadata

from tailrace.model.errors import Damaged, TailraceError
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.iceberg.version import IcebergVersion
from tailrace.sinks.lake.objects import ObjectStore, store_of
from tailrace.sinks.lake.store import LocalStore, Missing, is_local, local, read
from tailrace.sinks.lake.sweep import is_ours
from tailrace.sinks.lake.table import REWRITE, check_vacant

KEPT_VERSIONS = 100  # Spark fails a query whose metadata file goes while it runs
_NEWEST: Cache[tuple[int, Hashable, TableMetadata]] = Cache(16 << 20)  # in bytes of JSON


@dataclass(frozen=True, slots=True)
class FolderTable:
    root: str

    @property
    def store(self) -> LocalStore | ObjectStore:
        return store_of(self.root)

    def path(self, number: int) -> str:
        return f"{self.root}/metadata/v{number}.metadata.json"

    @property
    def hint_path(self) -> str:
        return f"{self.root}/metadata/version-hint.text"

    def hint(self) -> int:
        try:
            return int(read(self.store, self.hint_path))
        except (Missing, ValueError):
            return 0

    def load(self) -> FolderVersion:
        number, stamp, metadata = _NEWEST.get(self.root) or (0, None, None)
        newest = number
        while number and self.store.stamp(self.path(newest + 1)):
            newest += 1
        if not number or self.store.stamp(self.path(number)) != stamp or self.hint() > newest:
            newest, metadata = self.newest_listed(), None
        if not newest:
            return FolderVersion(self, 0, None, None)
        if metadata is None or newest != number:
            stamp, text = self.store.stamp(self.path(newest)), read(self.store, self.path(newest))
            try:
                metadata = TableMetadataUtil.parse_raw(text.decode())
            except (ValidationError, InvalidJson, ValueError):
                raise Damaged(f"{self.path(newest)} is not valid Iceberg metadata", REWRITE) from None
            _NEWEST.put(self.root, (newest, stamp, metadata), len(text))
        return FolderVersion(self, newest, stamp, metadata)

    def newest_listed(self) -> int:
        names = self.store.names(f"{self.root}/metadata")
        matches = (re.fullmatch(r"v(\d+)(\.gz)?\.metadata\.json(\.gz)?", name) for name in names)
        number, zipped = max(((int(m[1]), any(m.groups()[1:])) for m in matches if m), default=(0, False))
        if zipped:
            raise TailraceError(
                f"The Iceberg table {self.root} has compressed metadata, which needs a catalog",
                "Unset its property write.metadata.compression-codec.",
            )
        return number


class FolderVersion(IcebergVersion):
    def __init__(
        self, table: FolderTable, number: int, stamp: Hashable, metadata: TableMetadata | None
    ) -> None:
        super().__init__(metadata)
        self._table, self._number, self._stamp = table, number, stamp

    @property
    def root(self) -> str:
        return self._table.root

    def check(self) -> None:
        if self._metadata is None:
            names = {*self._table.store.names(self.root)} - {"data", "metadata"}
            names.update(
                self._table.store.names(f"{self.root}/data"), self._table.store.names(f"{self.root}/metadata")
            )
            strangers = [name for name in names if not is_ours(name) or name.endswith(".json")]
            if not self._table.newest_listed():  # or a rival has just made it, and our commit will lose
                check_vacant(self.root, strangers)
        elif (location := local(self._metadata.location)) != self.root and not _same(location, self.root):
            raise TailraceError(
                f"The Iceberg table {self.root} was moved or copied from {location}, where its files are",
                "Move it back, or delete it and Tailrace writes it again.",
            )
        super().check()

    def _swap(self, requirements: Sequence[TableRequirement], updates: Sequence[TableUpdate]) -> None:
        """The next number is free only if nothing has changed, which covers all requirements."""
        table, old, number = self._table, self._metadata, self._number + 1
        base = old or TableMetadataV1.model_construct(last_column_id=-1, schema=Schema())
        previous = table.path(self._number) if old else None
        new = update_table_metadata(
            base, tuple(updates), enforce_validation=not old, metadata_location=previous
        )
        new = _without_gaps(new)
        text = new.model_dump_json().encode()
        if not table.store.publish(table.path(number), text):
            return
        stamp = table.store.stamp(table.path(number))
        if previous and table.store.stamp(previous) == self._stamp:
            _NEWEST.put(self.root, (number, stamp, new), len(text))
        elif table.newest_listed() >= number + KEPT_VERSIONS:  # we were frozen, and upkeep had freed the name
            table.store.delete(table.path(number))

    def tidy(self, history: int) -> None:
        table, newest = self._table, self._number
        # DuckDB trusts the hint. Look again after writing it, in case we have put back an older number.
        while newest and table.hint() != newest:
            table.store.replace(table.hint_path, str(newest).encode())
            newest = table.load()._number
        old = range(self._number - KEPT_VERSIONS, 0, -1)
        for number in reversed([*takewhile(lambda number: table.store.stamp(table.path(number)), old)]):
            table.store.delete(table.path(number))


def _without_gaps(metadata: TableMetadata) -> TableMetadata:
    """End the snapshot log at its newest gap, or a query as of a time in the gap would get an older state."""
    log = metadata.snapshot_log
    parents = {snapshot.snapshot_id: snapshot.parent_snapshot_id for snapshot in metadata.snapshots}
    start = max(
        (i for i, entry in enumerate(log) if parents.get(entry.snapshot_id) not in parents), default=0
    )
    return metadata.model_copy(update={"snapshot_log": log[start:]})


def _same(one: str, other: str) -> bool:
    return is_local(one) and os.path.realpath(one) == os.path.realpath(other)
