"""A track's delivered changes as Maxwell's messages, in source order across tables."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from datetime import UTC, datetime

import numpy as np
import pyarrow as pa

from tailrace.formats import maxwell
from tailrace.journal import fill
from tailrace.journal.records import Footer, Group
from tailrace.journal.track import Track
from tailrace.model.schema import TableId


def messages(track: Track, footer: Footer, wanted: Callable[[TableId], bool]) -> Iterator[pa.Array]:
    groups = [
        Group(pieces, group.transactions)
        for group in footer.groups
        if (pieces := tuple(p for p in group.pieces if p.number is not None and p.blob and wanted(p.table)))
    ]
    offset = 0  # messages so far of a transaction that spans groups
    for index, group in enumerate(groups):
        previous, following = (groups[i] if 0 <= i < len(groups) else None for i in (index - 1, index + 1))
        table = _snapshot_of(group)
        if table and table != _snapshot_of(previous):
            yield pa.array([maxwell.bootstrap_marker(table, "start", int(footer.time))])
        encoded = _encode(track, group, footer.time)
        if table:
            yield maxwell.finish(
                encoded, pa.nulls(len(encoded), pa.int64()), pa.nulls(len(encoded), pa.bool_())
            )
            if table != _snapshot_of(following):
                yield pa.array([maxwell.bootstrap_marker(table, "complete", int(footer.time))])
            continue
        transaction = encoded["transaction"].to_numpy()
        commits = np.append(transaction[1:] != transaction[:-1], True)
        starts = np.flatnonzero(np.append(True, commits[:-1]))
        offsets = offset + np.arange(len(encoded)) - np.repeat(starts, np.diff(starts, append=len(encoded)))
        # Fragments of one transaction share their transactions blob. So does a repair, which has none.
        goes_on = following is not None and following.transactions == group.transactions
        commits[-1] = not goes_on or bool(_snapshot_of(following))
        offset = 0 if commits[-1] else int(offsets[-1]) + 1
        yield maxwell.finish(encoded, pa.array(offsets), pa.array(commits))


def _snapshot_of(group: Group | None) -> TableId | None:
    return group.pieces[0].table if group and group.pieces[0].distinct else None


def _encode(track: Track, group: Group, written: float) -> pa.Table:
    transactions = track.transactions(group.transactions)
    if group.transactions is None:
        time = pa.array([datetime.fromtimestamp(written, UTC)], transactions["commit_time"].type)
        transactions = transactions.set_column(1, "commit_time", time)
    encoded = [
        maxwell.encode(piece.table, schema, changes, transactions)
        for piece in group.pieces
        for schema, changes in fill.complete(track, [piece], old=True)
    ]
    return pa.concat_tables(encoded).sort_by("order")
