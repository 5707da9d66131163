"""Deleting the files that no kept version reaches: those of expired versions, and of attempts that crashed.

A file goes only when two sweeps, an hour or more apart, both find it unreached. So a query that began on a
version just before it expired has an hour to finish.
"""

from __future__ import annotations

import json
import logging
import re
import threading

from tailrace.buckets import prefetched
from tailrace.model.errors import TailraceError
from tailrace.sinks.lake import clock
from tailrace.sinks.lake.clock import DAY, HOUR, MINUTE
from tailrace.sinks.lake.store import Missing, Store, name_of, read, write
from tailrace.sinks.lake.table import WORK_FOLDER, Version

log = logging.getLogger(__name__)
GRACE = HOUR
AT_ONCE = 1000  # deletions that a batch waits for. An hour of streaming may leave 100,000 files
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
    condemned = set(last["names"] if last["time"] <= now else ())
    doomed: list[str] = []
    unreached: list[str] = []
    for path, written in store.walk(version.root):
        name = name_of(path)
        if name in reached or not version.may_delete(path, written):
            continue
        # A file written after `version` may be the next batch's, if this process was frozen meanwhile.
        if written >= version.written - (0 if is_ours(name) else max(history, _OTHERS_GRACE)):
            continue
        (doomed if name in condemned else unreached).append(path)
    list(prefetched(store.delete, doomed[:AT_ONCE]))
    later = doomed[AT_ONCE:]  # they stay in the ledger, in case this process ends first
    names = [name_of(path) for path in (*unreached, *later)]
    write(store, ledger, json.dumps({"time": now, "names": names}).encode(), durable=False)
    if later:
        threading.Thread(target=_delete, args=(store, later), name="tailrace-sweep", daemon=True).start()


def _delete(store: Store, paths: list[str]) -> None:
    try:
        list(prefetched(store.delete, paths))
    except TailraceError as error:
        log.warning("Old files are left for the next sweep: %s", error)
