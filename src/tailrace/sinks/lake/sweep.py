"""Deleting the files that no kept version reaches: those of expired versions, and of attempts that crashed.

A file goes only when two sweeps, an hour or more apart, both find it unreached. So a query that began on a
version just before it expired has an hour to finish.
"""

from __future__ import annotations

import json
import re

from tailrace.sinks.lake import clock
from tailrace.sinks.lake.clock import DAY, HOUR, MINUTE
from tailrace.sinks.lake.store import Missing, name_of, read, write
from tailrace.sinks.lake.table import WORK_FOLDER, Version

GRACE = HOUR
_LOOK_EVERY = 10 * MINUTE
_OTHERS_GRACE = 3 * DAY  # another engine may be about to commit its files
_OURS = re.compile(r"\.?tailrace-[0-9a-f]{32}\b.*|deletion_vector_7a11.*\.bin|\d+-.*\.metadata\.json")


def is_ours(name: str) -> bool:
    return bool(_OURS.fullmatch(name))


def sweep_if_due(previous: Version, version: Version, history: int) -> None:
    """After the commit that led from `previous` to `version`."""
    if previous.id is None or previous.written // _LOOK_EVERY == version.written // _LOOK_EVERY:
        return
    store, ledger, now = version.store, f"{version.root}/{WORK_FOLDER}/unreached.json", clock.now()
    try:
        last = json.loads(read(store, ledger))
    except (Missing, ValueError):
        last = {"time": 0, "names": []}
    if 0 <= now - last["time"] < GRACE:
        return
    # Files are compared by name, since engines spell the folders differently.
    reached = version.expire(history)
    if reached is None:
        return
    condemned, unreached = set(last["names"] if last["time"] <= now else ()), []
    for path, written in store.walk(version.root):
        name = name_of(path)
        if name in reached or not version.may_delete(path, written):
            continue
        # A file written after `version` may be the next batch's, if this process was frozen meanwhile.
        if written >= version.written - (0 if is_ours(name) else max(history, _OTHERS_GRACE)):
            continue
        if name in condemned:
            store.delete(path)
        else:
            unreached.append(name)
    write(store, ledger, json.dumps({"time": now, "names": unreached}).encode(), durable=False)
