"""What the page asks for. Long lists are searched and cut here, so that an answer stays small."""

from __future__ import annotations

import socket
import time
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, fields
from fnmatch import fnmatchcase
from itertools import pairwise
from typing import Any, Literal, TypeVar

from tailrace.journal.alterations import alterations
from tailrace.journal.store import Store
from tailrace.monitor.lookout import Lookout, Sample, tightness
from tailrace.observe.picture import PartitionStatus, Status, TableStatus

T = TypeVar("T")
Json = dict[str, Any]
Query = Mapping[str, str]

ROWS = 25
_TROUBLES = 50
_FULL_PLOTS = 10  # with more sources and sinks than this, each gets fewer points
_ORDER = ("held", "snapshot", "paused", "live", "gone")


def overview(lookout: Lookout) -> Json:
    sight = lookout.sight
    now = sight.status
    assert now is not None
    all_tables = [table for partition in now.partitions for table in partition.tables]
    reading = [table.read or 0.0 for table in all_tables if _group(table) == "snapshot"]
    holds = _holds(now)
    samples = sight.samples[:: -(1 + (len(sight.sources) + len(now.sinks)) // _FULL_PLOTS)][::-1]
    return {
        "journal": now.journal,
        "host": socket.gethostname(),
        "role": "starting" if not lookout.started.is_set() else "leading" if sight.leads else "standing by",
        "time": sight.time,
        "age": time.time() - sight.time,
        "troubles": [asdict(trouble) for trouble in sight.troubles[:_TROUBLES]],
        "failures": sum(not trouble.warning for trouble in sight.troubles),
        "warnings": sum(trouble.warning for trouble in sight.troubles),
        "tables": Counter("held" if table.name in holds else _group(table) for table in all_tables),
        "read": sum(reading) / len(reading) if reading else None,
        "sources": [
            _without(source, "tightest")
            | {"headroom": asdict(room) if source.tightest and (room := source.tightest.headroom) else None}
            | _plots(samples, "sources", source.name)
            for source in sight.sources
        ],
        "sinks": [
            _without(sink, "tables")
            | {"held": sum(bool(table.cause) for table in sink.tables)}
            | _plots(samples, "sinks", sink.name)
            for sink in now.sinks
        ],
        "tasks": [asdict(task) for task in now.tasks],
        "views": [asdict(view) for view in now.views],
        "signals": [asdict(signal) for signal in now.signals[-ROWS:]],
        "rules": now.rules[-ROWS:],
        "journal_use": asdict(now.journal_use) if now.journal_use.time else None,
        "verification": now.verification and asdict(now.verification),
    }


def tables(now: Status, query: Query) -> Json:
    """A table that only a sink holds is listed as held."""
    holds, wanted, state = _holds(now), _search(query), query.get("state")
    found = [
        ("held" if table.name in holds else _group(table), table, partition.name)
        for partition in now.partitions
        for table in partition.tables
        if wanted(table.name)
    ]
    counts = Counter(group for group, _, _ in found)
    chosen = [row for row in found if not state or row[0] == state]
    chosen.sort(
        key=lambda row: (_ORDER.index(row[0]), not row[1].stuck, row[1].read is None, not row[1].stale)
    )
    return {"counts": counts} | _cut(
        chosen, query, lambda row: asdict(row[1]) | {"partition": row[2], "sinks": holds.get(row[1].name, [])}
    )


def partitions(now: Status, query: Query) -> Json:
    def row(partition: PartitionStatus) -> Json:
        room = partition.headroom and asdict(partition.headroom)
        own = {"tables": len(partition.tables), "headroom": room}
        return _without(partition, "databases", "position") | own

    wanted = _search(query)
    found = [partition for partition in now.partitions if wanted(partition.name)]
    return _cut(sorted(found, key=lambda p: (not p.error, tightness(p)[0], p.running, p.name)), query, row)


def schemas(store: Store, query: Query) -> Json:
    wanted = _search(query)
    found = [each for each in alterations(store) if wanted(str(each.table))]
    return _cut(found, query, lambda each: asdict(each) | {"table": str(each.table)})


def _holds(now: Status) -> dict[str, list[Json]]:
    holds: dict[str, list[Json]] = {}
    for sink in now.sinks:
        for each in (each for each in sink.tables if each.cause):
            holds.setdefault(each.name, []).append({"sink": sink.name} | asdict(each))
    return holds


def _group(table: TableStatus) -> str:
    return table.state if table.state in _ORDER and not table.stuck else "held"


def _search(query: Query) -> Callable[[str], bool]:
    text = query.get("search", "").strip().lower()[:200]
    return lambda name: text in name.lower() or ("*" in text and fnmatchcase(name.lower(), text))


def _cut(rows: Sequence[T], query: Query, shown: Callable[[T], Json]) -> Json:
    asked = query.get("page", "")
    pages = max(1, -(-len(rows) // ROWS))
    page = min(int(asked), pages - 1) if asked.isdecimal() and len(asked) < 10 else 0
    cut = rows[page * ROWS : (page + 1) * ROWS]
    return {"total": len(rows), "page": page, "pages": pages, "rows": list(map(shown, cut))}


def _plots(samples: Sequence[Sample], side: Literal["sources", "sinks"], name: str) -> Json:
    points = [(sample.time, *found) for sample in samples if (found := getattr(sample, side).get(name))]
    return {
        "lags": [(round(at, 1), lag and round(lag, 2)) for at, lag, _ in points],
        "rates": [
            (round(at, 1), round(max(0, images - before) / (at - then), 1))
            for (then, _, before), (at, _, images) in pairwise(points)
            if at > then
        ],
    }


def _without(record: Any, *names: str) -> Json:
    return {field.name: getattr(record, field.name) for field in fields(record) if field.name not in names}
