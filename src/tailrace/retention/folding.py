"""A table's pieces as those of a base: its rows, each with the number of the change that made it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import groupby

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyroaring import BitMap64

from tailrace.journal import fill
from tailrace.journal.records import NUMBERS_PER_IMAGE, Piece, TableState, since_truncate
from tailrace.journal.segment import new_file
from tailrace.journal.track import Track
from tailrace.model.changes import META, Op, as_changes, conform
from tailrace.model.errors import TailraceError
from tailrace.model.fold import encoded
from tailrace.model.schema import Schema, TableId
from tailrace.reconcile.attempt import slices
from tailrace.reconcile.cluster import Cluster, Task, map_tables
from tailrace.retention.survivors import survivors, tasks_needed

_SMALL_BYTES = 4 << 20  # a smaller file is joined with its neighbours when its table is next written


@dataclass(frozen=True, slots=True)
class _Table:
    track: Track
    folder: str  # for new files
    state: TableState

    @property
    def schema(self) -> Schema:
        return self.track.journal.schema(self.state.delivered)

    def whole(self, pieces: Sequence[Piece]) -> list[Piece]:
        tasks = self.tasks(pieces, survivors(self.track, pieces, self.schema))
        return [piece for task in tasks for piece in task.run()]

    def tasks(self, pieces: Sequence[Piece], alive: BitMap64) -> Iterator[Task]:
        """A file whose rows all survive is kept, so a table that only grows is written once."""
        files: dict[str, list[Piece]] = {}
        for piece in pieces:
            files.setdefault(_file(piece), []).append(piece)
        kept = {
            file
            for file, own in files.items()
            if sum(piece.size for piece in own) >= _SMALL_BYTES
            and all(self.may_stay(p) and alive.range_cardinality(*_halves([p])) == p.rows for p in own)
        }
        for (stays, _), run in groupby(pieces, lambda piece: (_file(piece) in kept, piece.silent)):
            if stays:
                yield Task(partial(list, list(run)))
                continue
            for part in fill.parts(replace(piece, distinct=False) for piece in run):
                low, high = _halves(part)
                if own := alive[alive.range_cardinality(0, low) : alive.range_cardinality(0, high)]:
                    yield Task(partial(self._rewrite, part, own), sum(piece.size for piece in part))

    def may_stay(self, piece: Piece) -> bool:
        is_ours = _file(piece).startswith((self.track.path("files/"), self.track.path("bases/")))
        return is_ours and piece.distinct and piece.schema == self.state.delivered and not piece.partial

    def _rewrite(self, pieces: Sequence[Piece], alive: BitMap64) -> list[Piece]:
        track, schema = self.track, self.schema
        if not any(piece.partial == "new" for piece in pieces):  # else one may hold another's values
            pieces = [piece for piece in pieces if alive.range_cardinality(*_halves([piece]))]
        images = pa.concat_tables(conform(each, schema) for _, each in fill.complete(track, pieces))
        numbers = np.concatenate([track.numbers(piece) for piece in pieces])
        picks = np.searchsorted(numbers, NUMBERS_PER_IMAGE * np.array(alive.to_array(), np.int64))
        # An update has the number of its first image, unless a new key makes it a delete and an insert.
        updates = np.flatnonzero(images["op"].to_numpy()[picks] == Op.AFTER)
        if schema.key and len(updates):
            keys = images.select([column.field for column in schema.key_columns])
            same = pc.equal(*(encoded(keys.take(picks[updates] - back)) for back in (0, 1)))
            updates = updates[same.to_numpy(zero_copy_only=False)]
        numbers = numbers[picks]
        numbers[updates] -= NUMBERS_PER_IMAGE
        rows = as_changes(images.take(picks).drop_columns([field.name for field in META]), schema)
        batches = slices(rows.set_column(2, "order", pa.array(numbers)))
        return [replace(self._store(batch), silent=pieces[0].silent) for batch in batches]

    def _store(self, rows: pa.Table) -> Piece:
        body = new_file(self.folder)
        piece = body.add_piece(self.state.table, self.schema, rows)
        self.track.journal.store.upload(body.file, body.take())
        first, last = (rows["order"][at].as_py() for at in (0, -1))
        return replace(piece, number=first, span=last + NUMBERS_PER_IMAGE - first, distinct=True)


def fold(
    cluster: Cluster,
    track: Track,
    folder: str,
    states: Sequence[TableState],
    history: Mapping[TableId, Sequence[Piece]],
) -> Iterator[Piece]:
    """For each table: its schema, its rows, and an empty piece at its next number."""
    rows: dict[TableId, list[Piece]] = {}
    tasks: dict[TableId, list[Task]] = {}
    for state in states:
        table = _Table(track, folder, state)
        pieces = [piece for piece in since_truncate(history[state.table]) if piece.blob]
        small = sum(piece.size < _SMALL_BYTES for piece in pieces)
        if all(map(table.may_stay, pieces)) and 2 * small <= len(pieces) + 1:
            rows[state.table] = pieces
        elif tasks_needed(pieces, table.schema) > 1:
            tasks[state.table] = list(table.tasks(pieces, survivors(track, pieces, table.schema, cluster)))
        else:
            tasks[state.table] = [Task(partial(table.whole, pieces), sum(piece.size for piece in pieces))]
    failed: dict[TableId, TailraceError] = {}
    for name, results in map_tables(cluster, "compact", tasks, failed).items():
        rows[name] = [piece for pieces in results for piece in pieces]
    for error in failed.values():
        raise error
    for state in states:
        yield Piece(state.table, state.delivered, number=0, first=True)
        yield from (replace(piece, first=False, previous="") for piece in rows[state.table])
        if state.next_number > (rows[state.table][-1].end if rows[state.table] else 0):
            yield Piece(state.table, state.delivered, number=state.next_number)


def _file(piece: Piece) -> str:
    assert piece.blob is not None
    return piece.blob.file


def _halves(pieces: Sequence[Piece]) -> tuple[int, int]:
    return (pieces[0].number or 0) // NUMBERS_PER_IMAGE, pieces[-1].end // NUMBERS_PER_IMAGE
