"""Where a stream starts. Vitess's own `current` is never used: a position is complete from the first."""

from __future__ import annotations

import re

from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.source import Bookmark
from tailrace.sources.vitess import position
from tailrace.sources.vitess.gate import SELECT, Refused
from tailrace.sources.vitess.keyspace import Keyspace
from tailrace.sources.vitess.position import Gtids

_DELETED = re.compile(r"shard provided in VGTID, (\S+), not found")
# vtgate sets aside a tablet that cannot serve the position, and then reports only that it found none.
_UNSERVABLE = re.compile(
    r"errno 1236|errno 1789|purged required binary logs|GTIDSet Mismatch|failed to find a"
)
_UNMERGED = "not all journaling participants are in the stream"


def first(keyspace: Keyspace, bookmark: Bookmark | None, start_at: str | None) -> tuple[dict[str, str], str]:
    """Each shard's position, and why that leaves a gap after the bookmark, if it does."""
    serving = keyspace.shards()
    if bookmark:
        stored, same_scope = bookmark.position["shards"], bookmark.position.get("scope", []) == keyspace.scope
    elif start_at:
        stored, same_scope = position.parse_start(start_at, keyspace.name), True
        stored = {s: gtids for s, gtids in stored.items() if any(position.overlap(s, now) for now in serving)}
    else:
        return keyspace.now(serving), ""
    # Shards that no longer serve are read to their end, where vtgate moves on to their heirs.
    kept = {shard: gtids for shard, gtids in stored.items() if same_scope or shard in serving}
    new = [shard for shard in serving if not any(position.overlap(shard, old) for old in kept)]
    shards, gaps = {**kept, **keyspace.now(new)}, []
    if new or kept != stored:
        gaps.append(f"the shards followed were {', '.join(stored) or 'none'} and are now {', '.join(shards)}")
    if keyspace.gate.settings.tablet_type == "primary":  # or vtgate would take 90 s to say so
        gaps += _skip_gaps(keyspace, shards, serving)
    if gaps and not bookmark:
        raise ConfigError(f"Keyspace {keyspace.name} cannot start at start_at: {gaps[0]}", "Remove start_at.")
    return shards, "; ".join(gaps)


def after_failure(keyspace: Keyspace, stored: Gtids, error: Refused) -> tuple[dict[str, str], str] | None:
    """The same, if the stream failed because no tablet can go on from `stored`."""
    if deleted := _DELETED.search(error.text):
        serving = keyspace.shards()
        new = keyspace.now(shard for shard in serving if shard not in stored)
        gap = f"shard {deleted[1]} was deleted after a reshard, before its log was read to the end"
        return {shard: new.get(shard) or stored[shard] for shard in serving}, gap
    if _UNMERGED in error.text:
        raise ConfigError(
            f"A chosen shard of keyspace {keyspace.name} was merged with one that is not", "Widen `shards`."
        )
    shards = dict(stored)
    if _UNSERVABLE.search(error.text) and (gaps := _skip_gaps(keyspace, shards, keyspace.shards())):
        return shards, "; ".join(gaps)
    return None


def _skip_gaps(keyspace: Keyspace, shards: dict[str, str], serving: list[str]) -> list[str]:
    """Move to now each of `shards` that cannot be read on from its position."""
    live = [shard for shard in shards if shard in serving]
    ends = keyspace.end(live)
    purged = keyspace.ask(live, f"{SELECT} @@global.gtid_purged", keyspace.gate.settings.tablet_type)
    gaps = {}
    for shard in live:
        if shards[shard] and not position.related(shards[shard], ends[shard]):
            raise TailraceError(
                f"The stored position of {keyspace.name}/{shard} belongs to another cluster's log",
                "Point the URL at the cluster that this journal was made from, or start a new journal.",
            )
        if not position.includes(ends[shard], shards[shard]):
            gaps[shard] = f"shard {shard} lost transactions that were captured, as in a failover or a restore"
        elif not position.includes(shards[shard], purged[shard][0][0]):
            gaps[shard] = (
                f"shard {shard} purged its binary log past the stored position (binlog_expire_logs_seconds)"
            )
    shards.update(keyspace.now(gaps))
    return list(gaps.values())
