"""Checkpoints, and letting old versions go."""

from __future__ import annotations

from urllib.parse import unquote

from tailrace.sinks.lake import clock
from tailrace.sinks.lake.delta.log import Action, Log, State
from tailrace.sinks.lake.delta.vectors import file_of
from tailrace.sinks.lake.store import name_of

CHECKPOINT_EVERY = 50
MAX_VERSIONS = 10_080  # a week of one a minute


def _horizon(log: Log, version: int, history: int) -> int:
    """The time from which on every version stays readable."""
    capped = log.time_of(version - MAX_VERSIONS) if version > MAX_VERSIONS else None
    return max(clock.now() - history, capped or 0)


def _tombstones(state: State, horizon: int) -> list[Action]:
    """For each file that only versions after `horizon` reach, the last `remove` that names it.

    That is all a vacuum needs. One for each vector ever replaced would swell every checkpoint.
    """
    last: dict[str, Action] = {}
    for remove in sorted(state.removes or (), key=lambda remove: remove.get("deletionTimestamp") or 0):
        if (remove.get("deletionTimestamp") or 0) >= horizon:
            live, vector = state.adds.get(remove["path"]), remove.get("deletionVector")
            if live is None:
                last[remove["path"]] = remove
            if vector and (live is None or live.get("deletionVector") != vector):
                last[vector["pathOrInlineDv"]] = remove
    return list({id(remove): remove for remove in last.values()}.values())


def checkpoint(log: Log, version: int, history: int) -> None:
    if version - max(log.last_checkpoint(), 0) >= CHECKPOINT_EVERY:
        state = log.replay(version, removes=True)
        log.write_checkpoint(state, _tombstones(state, _horizon(log, version, history)))


def expire(log: Log, root: str, version: int, history: int) -> set[str]:
    horizon = _horizon(log, version, history)
    state = log.replay(version, removes=True)
    names = log.store.names(log.folder)
    oldest = 0  # the newest checkpoint from which all versions after the horizon can be built
    for candidate in sorted(log.checkpoints(names)):
        if candidate > version or (log.time_of(candidate) or 0) > horizon:
            break
        oldest = candidate
    for name in sorted(names):  # oldest first, which `Log.load` relies on
        if name[:20].isdigit() and int(name[:20]) < oldest:
            log.store.delete(f"{log.folder}/{name}")
    reached = set()
    for action in (*state.adds.values(), *_tombstones(state, horizon)):
        reached.add(name_of(unquote(action["path"])))
        if (vector := action.get("deletionVector")) and (path := file_of(root, vector)):
            reached.add(name_of(path))
    return reached
