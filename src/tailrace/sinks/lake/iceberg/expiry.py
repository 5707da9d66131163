"""Which snapshots to keep. All are listed in the metadata that each commit rewrites, so they must be few.

The newest are all kept. Beyond those, one is kept for each of a fixed number of periods of the history. These
get tags: without one, another engine's expiry may take such a snapshot for an abandoned write and delete the
files that it added, though they are live.
"""

# pyiceberg's models take their field names, but declare only their hyphenated aliases.
# mypy: disable-error-code="call-arg"
from __future__ import annotations

from collections.abc import Iterator
from datetime import UTC, datetime

from pyiceberg.table.metadata import TableMetadata
from pyiceberg.table.refs import SnapshotRefType
from pyiceberg.table.update import (
    RemoveSnapshotRefUpdate,
    RemoveSnapshotsUpdate,
    SetSnapshotRefUpdate,
    TableUpdate,
)

RECENT = 20
PERIODS = 28
_TAG = "tailrace_"


def expiry(metadata: TableMetadata, now: int, history: int) -> Iterator[TableUpdate]:
    """The updates that go with a new snapshot made at `now`."""
    horizon, period = now - history, history // PERIODS
    snapshots = {snapshot.snapshot_id: snapshot for snapshot in metadata.snapshots}
    kept, covered = set(), set()
    for name, ref in metadata.refs.items():
        snapshot = snapshots.get(ref.snapshot_id)
        if name == "main" or snapshot is None:
            continue
        if name.startswith(_TAG):
            if snapshot.timestamp_ms < horizon:
                yield RemoveSnapshotRefUpdate(ref_name=name)
                continue
            covered.add(snapshot.timestamp_ms // period)
        while snapshot:  # all of someone's branch is theirs
            kept.add(snapshot.snapshot_id)
            is_branch = ref.snapshot_ref_type == SnapshotRefType.BRANCH
            snapshot = snapshots.get(snapshot.parent_snapshot_id or -1) if is_branch else None

    expired, superseded = [], now
    for age, snapshot in enumerate(sorted(snapshots.values(), key=lambda s: -(s.sequence_number or 0)), 1):
        made = snapshot.timestamp_ms
        if snapshot.snapshot_id in kept or (age < RECENT and superseded >= horizon):
            pass
        elif made >= horizon and made // period not in covered:
            covered.add(made // period)
            name = f"{_TAG}{datetime.fromtimestamp(made // 1000, UTC):%Y%m%d_%H%M%S}"
            yield SetSnapshotRefUpdate(
                ref_name=name, type=SnapshotRefType.TAG, snapshot_id=snapshot.snapshot_id
            )
        else:
            expired.append(snapshot.snapshot_id)
        superseded = made
    if expired:
        yield RemoveSnapshotsUpdate(snapshot_ids=expired)
