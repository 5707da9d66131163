"""GTID sets, key ranges and marks.

A position is `{"shards": {shard: GTID set}, "scope": the shards configured}`, with `retired` (where the
stream left each shard of before a reshard) and `unsettled` (see `tables.py`) when there are any.
A mark has `shards` alone.
"""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Mapping
from typing import TypeAlias

from tailrace.model.errors import ConfigError, Damaged
from tailrace.model.events import Position

Gtids: TypeAlias = Mapping[str, str]  # a GTID set for each shard

FLAVOR = "MySQL56/"


def _parse(text: str) -> dict[str, list[tuple[int, int]]]:
    """Sorted, disjoint intervals by server and tag. `gtid_owned` has a `#thread` after each number."""
    found: dict[str, list[tuple[int, int]]] = {}
    for part in filter(None, re.sub(r"#\d+|\s", "", text).lower().split(",")):
        server, *items = part.split(":")
        if not (items and re.fullmatch(r"[0-9a-f-]{36}", server)):
            raise Damaged(f"{part[:80]!r} is not part of a MySQL GTID set", "Vitess must run on MySQL.")
        source = server
        for item in items:
            if numbers := re.fullmatch(r"(\d+)(?:-(\d+))?", item):
                found.setdefault(source, []).append((int(numbers[1]), int(numbers[2] or numbers[1])))
            else:
                source = f"{server}:{item}"
    return {source: _merged(intervals, slack=1) for source, intervals in found.items()}


def _merged(intervals: Iterable[tuple[int, int]], slack: int = 0) -> list[tuple[int, int]]:
    """Sorted. Two are joined if the second starts no more than `slack` after the first ends."""
    merged: list[tuple[int, int]] = []
    for start, end in sorted(intervals):
        if merged and start <= merged[-1][1] + slack:
            merged[-1] = (merged[-1][0], max(end, merged[-1][1]))
        else:
            merged.append((start, end))
    return merged


def union(*sets: str) -> str:
    return ",".join(
        ":".join([source, *(f"{a}-{b}" if a < b else str(a) for a, b in intervals)])
        for source, intervals in sorted(_parse(",".join(sets)).items())
    )


def includes(whole: str, part: str) -> bool:
    if whole == part:
        return True
    have = _parse(whole)
    return all(
        any(a <= first and last <= b for a, b in have.get(source, ()))
        for source, intervals in _parse(part).items()
        for first, last in intervals
    )


def related(one: str, other: str) -> bool:
    """Whether two sets come from the same history."""
    return not _parse(one).keys().isdisjoint(_parse(other))


def reached(position: Position, mark: Gtids) -> bool:
    # A retired shard's name may come back, by a reshard that is reversed: only GTIDs tell its lives apart.
    places = (position["shards"], position.get("retired", {}))
    return all(
        any(shard in place and includes(place[shard], gtids) for place in places)
        for shard, gtids in mark.items()
    )


def _key_range(shard: str) -> tuple[int, int] | None:
    bounds = re.fullmatch(r"([0-9a-f]{0,32})-([0-9a-f]{0,32})", "-" if shard == "0" else shard.lower())
    if not bounds:
        return None
    return int(bounds[1].ljust(32, "0"), 16), int(bounds[2].ljust(32, "0"), 16) if bounds[2] else 1 << 128


def overlap(one: str, other: str) -> bool:
    a, b = _key_range(one), _key_range(other)
    return a[0] < b[1] and b[0] < a[1] if a and b else one == other


def choose(keyspace: str, serving: Iterable[str], scope: list[str]) -> list[str]:
    """The serving shards that make up the chosen ones, which may have been split or merged since."""
    serving = list(serving)
    if not scope:
        return serving
    chosen = [shard for shard in serving if any(overlap(shard, wanted) for wanted in scope)]
    missing = [wanted for wanted in scope if not any(overlap(shard, wanted) for shard in chosen)]
    if missing or _extent(chosen) != _extent(scope):
        raise ConfigError(
            f"The shards {', '.join(missing or scope)} are not whole shards of keyspace {keyspace}",
            f"Choose `shards` among {', '.join(serving)}.",
        )
    return chosen


def _extent(shards: Iterable[str]) -> list[tuple[int, int]]:
    return _merged(filter(None, map(_key_range, shards)))


def parse_start(text: str, keyspace: str) -> dict[str, str]:
    """A keyspace's part of a VGTID, in the JSON that Debezium stores."""
    try:
        entries = [(e["keyspace"], e["shard"], e["gtid"]) for e in json.loads(text)]
        start = {shard: union(gtid.removeprefix(FLAVOR)) for name, shard, gtid in entries if name == keyspace}
    except (ValueError, TypeError, KeyError, AttributeError, Damaged):
        start = {}
    if not (start and all(start) and all(start.values())):
        raise ConfigError(
            f"start_at is not a VGTID with a GTID set for the shards of keyspace {keyspace}",
            'Write it as [{"keyspace": "shop", "shard": "-80", "gtid": "MySQL56/..."}, ...].',
        )
    return start
