"""Reading the log, and writing its checkpoints.

A process remembers each table's state and reads only the commits that follow it, so the cost of a batch does
not grow with the log. Clean-up removes versions oldest first: while the file of the remembered version is
still there, none after it is missing.
"""

from __future__ import annotations

import json
import re
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator
from dataclasses import dataclass, field, replace
from typing import Any

import pyarrow as pa
import pyarrow.parquet as pq

from tailrace.model.errors import Damaged
from tailrace.sinks.lake.cache import Cache
from tailrace.sinks.lake.objects import ObjectStore, store_of
from tailrace.sinks.lake.parquet import opened
from tailrace.sinks.lake.store import Missing, read
from tailrace.sinks.lake.table import REWRITE

Action = dict[str, Any]
_CHECKPOINT = re.compile(r"(\d{20})\.checkpoint(?:\.\d{10}\.(\d{10}))?\.parquet")

_TEXT, _LONG, _FLAG = pa.string(), pa.int64(), pa.bool_()
_MAP, _LIST = pa.map_(_TEXT, _TEXT), pa.list_(_TEXT)


def _struct(**fields: pa.DataType) -> pa.DataType:
    return pa.struct(fields)


_VECTOR = _struct(
    storageType=_TEXT, pathOrInlineDv=_TEXT, offset=pa.int32(), sizeInBytes=pa.int32(), cardinality=_LONG
)
_ACTIONS = pa.schema(
    {
        "protocol": _struct(
            minReaderVersion=pa.int32(),
            minWriterVersion=pa.int32(),
            readerFeatures=_LIST,
            writerFeatures=_LIST,
        ),
        "metaData": _struct(
            id=_TEXT,
            name=_TEXT,
            description=_TEXT,
            format=_struct(provider=_TEXT, options=_MAP),
            schemaString=_TEXT,
            partitionColumns=_LIST,
            configuration=_MAP,
            createdTime=_LONG,
        ),
        "txn": _struct(appId=_TEXT, version=_LONG, lastUpdated=_LONG),
        "domainMetadata": _struct(domain=_TEXT, configuration=_TEXT, removed=_FLAG),
        "add": _struct(
            path=_TEXT,
            partitionValues=_MAP,
            size=_LONG,
            modificationTime=_LONG,
            dataChange=_FLAG,
            stats=_TEXT,
            tags=_MAP,
            deletionVector=_VECTOR,
        ),
        "remove": _struct(path=_TEXT, deletionTimestamp=_LONG, dataChange=_FLAG, deletionVector=_VECTOR),
    }
)


@dataclass
class State:
    """The log up to one version. Never changed once `load` has given it out."""

    version: int = -1
    stamp: Hashable | None = None  # of that version's file
    written: int = 0
    protocol: Action = field(default_factory=dict)
    metadata: Action = field(default_factory=dict)
    transactions: dict[str, Action] = field(default_factory=dict)
    domains: dict[str, Action] = field(default_factory=dict)
    adds: dict[str, Action] = field(default_factory=dict)
    removes: list[Action] | None = None  # only upkeep asks for them

    def apply(self, actions: Iterable[Action]) -> None:
        for action in actions:
            if add := action.get("add"):
                self.adds[add["path"]] = add
            elif remove := action.get("remove"):
                # A file is its path and its vector, and one commit may add the new pair first.
                if (live := self.adds.get(remove["path"])) and _vector_id(live) == _vector_id(remove):
                    del self.adds[remove["path"]]
                if self.removes is not None:
                    self.removes.append(remove)
            elif txn := action.get("txn"):
                self.transactions[txn["appId"]] = txn
            elif domain := action.get("domainMetadata"):
                self.domains[domain["domain"]] = domain
            elif info := action.get("commitInfo"):
                self.written = info.get("timestamp") or self.written
            else:
                self.protocol = action.get("protocol") or self.protocol
                self.metadata = action.get("metaData") or self.metadata


def _vector_id(action: Action) -> tuple[str, int | None] | None:
    vector = action.get("deletionVector")
    return (vector["pathOrInlineDv"], vector.get("offset")) if vector else None


_STATES: Cache[State] = Cache(200_000)  # in files


class Log:
    def __init__(self, root: str) -> None:
        self.folder = f"{root}/_delta_log"
        self.store = store_of(root)

    def path(self, version: int) -> str:
        return f"{self.folder}/{version:020d}.json"

    def actions(self, version: int) -> list[Action]:
        try:
            return [
                json.loads(line) for line in read(self.store, self.path(version)).splitlines() if line.strip()
            ]
        except ValueError:
            raise Damaged(f"{self.path(version)} is not valid JSON", REWRITE) from None

    def load(self) -> State:
        if (known := _STATES.get(self.folder)) and (state := self._since(known)):
            return state if state is known else _STATES.put(self.folder, state, len(state.adds))
        state = self.replay()
        return _STATES.put(self.folder, state, len(state.adds)) if state.stamp else state

    def _since(self, known: State) -> State | None:
        """The newest state, or None if the log no longer leads there from `known`."""
        if isinstance(self.store, ObjectStore):  # one listing answers all three questions below
            listed = self.store.stamps(self.folder, after=f"{known.version:020d}")
            state, stamp = self._follow(known, listed.get), listed.get(self.path(known.version))
            numbers = (path.removeprefix(f"{self.folder}/")[:20] for path in listed)
            newest = max((int(number) for number in numbers if number.isdecimal()), default=-1)
        else:
            state = self._follow(known, self.store.stamp)
            stamp, newest = self.store.stamp(self.path(known.version)), self.last_checkpoint()
        return state if stamp == known.stamp and newest <= state.version else None

    def _follow(
        self, known: State, stamp_of: Callable[[str], Hashable | None], last: int | None = None
    ) -> State:
        state = known
        while state.version != last and (stamp := stamp_of(self.path(state.version + 1))):
            if state is known:
                state = replace(
                    known, transactions={**known.transactions}, domains={**known.domains}, adds={**known.adds}
                )
            state.apply(self.actions(state.version + 1))
            state.version, state.stamp = state.version + 1, stamp
        return state

    def replay(self, last: int | None = None, removes: bool = False) -> State:
        """From a listing, which passes over whatever a frozen writer has re-created below the checkpoint."""
        names = self.store.names(self.folder)
        state = State(removes=[] if removes else None)
        checkpoints = {v: parts for v, parts in self.checkpoints(names).items() if last is None or v <= last}
        if checkpoints:
            state.version = max(checkpoints)
            state.stamp = self.store.stamp(self.path(state.version))
            for name in checkpoints[state.version]:
                state.apply(_read_checkpoint(f"{self.folder}/{name}", removes))
            state.written = self.time_of(state.version) or 0
        stamp_of: Callable[[str], Hashable | None] = self.store.stamp
        if isinstance(self.store, ObjectStore):
            stamp_of = self.store.stamps(self.folder, after=f"{max(state.version, 0):020d}").get
        state = self._follow(state, stamp_of, last)
        newest = max((int(name[:20]) for name in names if re.fullmatch(r"\d{20}\.json", name)), default=-1)
        if state.version < (newest if last is None else last):
            if set(names) - set(self.store.names(self.folder)):  # a clean-up overtook us
                raise Missing(self.path(state.version + 1))
            raise Damaged(f"The log in {self.folder} lacks version {state.version + 1}", REWRITE)
        return state

    @staticmethod
    def checkpoints(names: Iterable[str]) -> dict[int, list[str]]:
        """The files of each complete checkpoint."""
        found = defaultdict(list)
        for name in names:
            if match := _CHECKPOINT.fullmatch(name):
                found[int(match[1]), int(match[2] or 1)].append(name)
        return {version: parts for (version, count), parts in found.items() if len(parts) == count}

    def last_checkpoint(self) -> int:
        try:
            return int(json.loads(read(self.store, f"{self.folder}/_last_checkpoint"))["version"])
        except (Missing, ValueError, KeyError):  # it is only a hint
            return -1

    def time_of(self, version: int) -> int | None:
        state = State()
        try:
            state.apply(action for action in self.actions(version) if "commitInfo" in action)
        except Missing:
            return None
        return state.written or None

    def write_checkpoint(self, state: State, removes: Iterable[Action]) -> None:
        actions = {
            "protocol": [state.protocol],
            "metaData": [state.metadata],
            "txn": [*state.transactions.values()],
            "domainMetadata": [domain for domain in state.domains.values() if not domain["removed"]],
            "add": [{**add, "dataChange": False} for add in state.adds.values()],
            "remove": [{**remove, "dataChange": False} for remove in removes],
        }
        rows = [{kind: action} for kind, some in actions.items() for action in some]
        buffer = pa.BufferOutputStream()
        pq.write_table(
            pa.Table.from_pylist(rows, _ACTIONS), buffer, data_page_version="1.0", store_schema=False
        )
        self.store.publish(f"{self.folder}/{state.version:020d}.checkpoint.parquet", buffer.getvalue())
        if self.last_checkpoint() < state.version:
            hint = {"version": state.version, "size": len(rows)}
            self.store.replace(f"{self.folder}/_last_checkpoint", json.dumps(hint).encode())


def _read_checkpoint(path: str, removes: bool) -> Iterator[Action]:
    with opened(store_of(path), path) as file:
        wanted = [
            index
            for index, (kind, name, *_) in enumerate(file.reader.column_paths)
            if kind in _ACTIONS.names
            and (removes or kind != "remove")
            and _ACTIONS.field(kind).type.get_field_index(name) >= 0
        ]
        table = file.reader.read_all(column_indices=wanted, use_threads=False)
    for kind in table.column_names:
        for action in table[kind].drop_null().to_pylist(maps_as_pydicts="lossy"):
            yield {kind: _without_nulls(action)}


def _without_nulls(action: Action) -> Action:
    if vector := action.get("deletionVector"):
        action["deletionVector"] = _without_nulls(vector)
    return {name: value for name, value in action.items() if value is not None}
