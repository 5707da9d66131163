"""A Delta table, in a folder or an object store.

The owner and the schema are table properties, which change seldom. The numbers that change with each commit
are `txn` actions, which checkpoints keep and which disturb no streaming reader.
"""

from __future__ import annotations

import json
import re
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any
from urllib.parse import unquote

from pyroaring import BitMap64

from tailrace.model.errors import TailraceError
from tailrace.model.partitioning import columns_of
from tailrace.model.schema import Schema
from tailrace.model.transforms import Term
from tailrace.sinks.lake import clock
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.delta import partitions, protocol, stats, upkeep, vectors
from tailrace.sinks.lake.delta.columns import Columns, needs_ntz
from tailrace.sinks.lake.delta.log import Action, Log, State
from tailrace.sinks.lake.objects import store_of
from tailrace.sinks.lake.parquet import opened
from tailrace.sinks.lake.store import Missing, name_of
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
    check_vacant,
    levels_of,
)

_OWNER, _TABLE = "tailrace.owner", "tailrace.table"
_VECTORS = "delta.enableDeletionVectors"
_RETENTIONS = ("delta.deletedFileRetentionDuration", "delta.logRetentionDuration")
_ROW_COUNT = re.compile(r'\{\s*"numRecords"\s*:\s*(\d+)')
_FOOTER_ROWS: Cache[int] = Cache(4096)


@dataclass(frozen=True, slots=True)
class DeltaTable:
    root: str

    def load(self) -> Version:
        log = Log(self.root)
        return DeltaVersion(self.root, log, log.load())


class DeltaVersion(Version):
    def __init__(self, root: str, log: Log, state: State) -> None:
        self._root = root
        self.id = (state.metadata.get("id"), state.version) if state.version >= 0 else None
        self.written = state.written
        self._log, self._state = log, state
        self._properties: dict[str, str] = state.metadata.get("configuration", {})
        self._columns = Columns(state.metadata)
        self.mark = None
        if _OWNER in self._properties and self._columns.schema:
            # A lost number must never look like a new table's.
            plan, end, rows = (self._number(name) for name in ("plan", "end", "rows"))
            owner, table = self._properties[_OWNER], self._properties.get(_TABLE, "")
            self.mark = Mark(owner, table, self._columns.schema, plan, end, rows)

    @property
    def root(self) -> str:
        return self._root

    def _number(self, name: str) -> int:
        return int(self._state.transactions.get(f"tailrace.{name}", {}).get("version", -1))

    @cached_property
    def _adds(self) -> dict[str, Action]:
        def located(path: str) -> str:
            return unquote(path) if re.match(r"/|\w+:/", path) else f"{self.root}/{unquote(path)}"

        return {located(path): add for path, add in self._state.adds.items()}

    @cached_property
    def files(self) -> Mapping[str, DataFile]:
        files, implied = {}, self._implied
        for path, add in self._adds.items():
            vector = add.get("deletionVector")
            dead = vector["cardinality"] if vector else 0
            partition = partitions.parse(path, implied, add.get("partitionValues", {})) if implied else ()
            files[path] = DataFile(path, _rows(path, add), add["size"], dead, vector, None, partition)
        return files

    def check(self) -> None:
        if self.id is None:
            names = self._log.store.names(self.root)
            strangers = [name for name in names if name != "_delta_log" and not is_ours(name)]
            # If the log has begun, a rival has just made the table, and our commit will lose.
            if not self._log.store.stamp(self._log.path(0)):
                check_vacant(self.root, strangers)
        elif obstacle := next(protocol.obstacles(self._state.protocol, self._state.metadata), None):
            raise TailraceError(
                f"The Delta table {self.root} now has {obstacle}, which Tailrace cannot honour",
                "Take that off the table, or delete its folder and Tailrace writes it again.",
            )

    def edited(self) -> bool | None:
        if self._columns.altered() or self._number("version") < 0:
            return True
        for version in range(self._state.version, self._number("version"), -1):
            try:
                actions = self._log.actions(version)
            except Missing:
                return None
            if any((each.get("add") or each.get("remove") or {}).get("dataChange") for each in actions):
                return True
            # Dropping a column and adding it again leaves the same schema, and no values.
            if any(each.get("commitInfo", {}).get("operation") == "DROP COLUMNS" for each in actions):
                return True
        return False

    def stored_layout(self) -> Layout:
        return self._columns.stored_layout()

    def layout(self, schema: Schema, terms: Sequence[Term], replace: bool) -> Layout:
        columns = columns_of(terms, schema, self.root, delta=True)
        plain = self._columns.layout(schema, replace)
        levels = levels_of(terms, columns, plain.fields)
        return Layout(schema, plain.fields, plain.by_id, levels, tuple(level.field for level in levels))

    def is_partitioned_as(self, layout: Layout) -> bool:
        have, want = ([(f.name, f.column.id) for f in fields] for fields in (self._implied, layout.implied))
        return have == want and len(have) == len(self._columns.partitioned_by)

    @cached_property
    def _implied(self) -> tuple[Field, ...]:
        return self._columns.implied()

    def bounds(self, file: DataFile, field: Field) -> Stats:
        for implied, value in zip(self._implied, file.partition, strict=True):
            if implied.column.id == field.column.id:
                bound = value.encode() if isinstance(value, str) else value
                return Stats(lower=bound, upper=bound)
        return stats.bounds(stats.parse(self._adds[file.path].get("stats")), field)

    def dead_rows(self, file: DataFile) -> BitMap64:
        return vectors.read_vector(self.root, file.deletes) if file.deletes else BitMap64()

    def write_deletes(self, deletions: Sequence[Deletion]) -> dict[str, Marked]:
        return vectors.write_vectors(self.root, deletions)

    def commit(self, change: Change) -> None:
        now, version, mark = max(clock.now(), self.written), self._state.version + 1, change.mark
        numbers = {"plan": mark.plan, "end": mark.end, "rows": mark.rows, "version": version}
        info = {
            "timestamp": now,
            "operation": "WRITE" if change.replace or self.id is None else "MERGE",
            "operationParameters": {"mode": "Overwrite"} if change.replace else {},
            "isBlindAppend": False,
            "engineInfo": "Tailrace",
            "userMetadata": f"{mark.owner} plan {mark.plan}",
        }
        actions = [
            {"commitInfo": info},
            *self._definition(change, now),
            *(
                {"txn": {"appId": f"tailrace.{k}", "version": n, "lastUpdated": now}}
                for k, n in numbers.items()
            ),
            *self._file_actions(change, now),
        ]
        text = "".join(json.dumps(action, separators=(",", ":")) + "\n" for action in actions)
        self._log.store.publish(self._log.path(version), text.encode())

    def _definition(self, change: Change, now: int) -> Iterator[Action]:
        """The protocol and the metadata, if they change."""
        features = {"timestampNtz"} if needs_ntz(change.mark.schema) else set()
        schema_string, properties = self._columns.describe(change.layout, change.replace or not self.files)
        properties |= {_OWNER: change.mark.owner, _TABLE: change.mark.table}
        # So that others' vacuums and checkpoints keep what we promise to.
        properties |= dict.fromkeys(_RETENTIONS, f"interval {-(-change.history // clock.HOUR)} hours")
        if change.marked:
            features.add("deletionVectors")
            properties[_VECTORS] = "true"
        needed = protocol.with_features(self._state.protocol, features)
        if needed != self._state.protocol:
            yield {"protocol": needed}
        old: dict[str, Any] = self._state.metadata or {
            "id": str(uuid.uuid4()),
            "format": {"provider": "parquet", "options": {}},
            "createdTime": now,
        }
        new = {
            **old,
            "schemaString": schema_string,
            "partitionColumns": [field.column.name for field in change.layout.implied],
            "configuration": self._properties | properties,
        }
        if new != old:
            yield {"metaData": new}

    def _file_actions(self, change: Change, now: int) -> Iterator[Action]:
        def marked(add: Action, file: DataFile) -> Action:
            if file.path not in change.marked:
                return add
            loose = stats.loosened(add.get("stats"), file.rows)
            return {
                **add,
                "dataChange": True,
                "stats": loose,
                "deletionVector": change.marked[file.path].note,
            }

        kept = [path for path in change.marked if path in self._adds]
        for path in (*change.removed, *kept):
            old = self._adds[path]
            same = {
                name: old[name]
                for name in ("path", "partitionValues", "size", "deletionVector")
                if name in old
            }
            yield {
                "remove": {**same, "dataChange": True, "deletionTimestamp": now, "extendedFileMetadata": True}
            }
        for path in kept:
            yield {"add": marked(self._adds[path], self.files[path])}
        for file in change.added:
            add = {
                "path": name_of(file.path),
                "partitionValues": partitions.spell(self.root, change.layout.implied, file.partition),
                "size": file.size,
                "modificationTime": now,
                "dataChange": True,
                "stats": stats.describe(file, change.layout),
            }
            yield {"add": marked(add, file)}

    def tidy(self, history: int) -> None:
        upkeep.checkpoint(self._log, self._state.version, history)

    def expire(self, history: int) -> set[str]:
        return upkeep.expire(self._log, self.root, self._state.version, history)

    def may_delete(self, path: str, written: int) -> bool:
        hidden = any(part.startswith(("_", ".")) for part in path.removeprefix(self.root).split("/"))
        return is_ours(name_of(path)) or (not hidden and path.endswith((".parquet", ".bin")))


def _rows(path: str, add: Action) -> int:
    if match := _ROW_COUNT.match(add.get("stats") or ""):
        return int(match[1])
    rows = stats.parse(add.get("stats")).get("numRecords", _FOOTER_ROWS.get(path))
    if rows is None:  # statistics are optional
        with opened(store_of(path), path) as file:
            rows = _FOOTER_ROWS.put(path, file.metadata.num_rows, 1)
    return int(rows)
