"""The task that ends shaping: it looks up what the sink has, applies the mode, and stores the pieces."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.journal.arrangement import Arrangement, Manifest
from tailrace.journal.records import Piece
from tailrace.journal.track import Track
from tailrace.model.changes import Op, batch_schema, conform, with_op
from tailrace.model.fold import number_distinct, overdrawn, values_of
from tailrace.model.schema import TableId
from tailrace.pipeline.shaping import modes
from tailrace.pipeline.shaping.inputs import Input, Place, write
from tailrace.pipeline.shaping.recipe import Layout, Unshapeable
from tailrace.reconcile.attempt import slices

_COMPACTED_HERE = 128 << 20  # a larger arrangement is merged by tasks of its own


@dataclass(frozen=True, slots=True)
class Settled:
    pieces: list[tuple[Place, Piece]]
    index: Manifest
    clock: int


@dataclass(frozen=True, slots=True)
class Settling:
    track: Track  # in the branch
    table: TableId
    layout: Layout
    index: Manifest
    distinct: bool  # the images are rows of new keys, so tasks need not know of one another
    place: Place  # for inputs that have no entries,
    time: float  # and likewise
    clock: int  # the latest time in the table so far
    unread: bool = False  # only the log knows which rows there were
    fickle: bool = False  # an old row need not come out as it did when it was new

    def run(self, inputs: Sequence[Input], change: int) -> Settled:
        """`change` is the number of the first image."""
        journal, layout, index, clock = self.track.journal, self.layout, self.index, self.clock
        pieces: list[tuple[Place, Piece]] = []
        for input in inputs:
            images, arrangement = layout.checked(input.read()), Arrangement(journal, layout.kept, index)
            stamps = None if layout.mode == "merge" else self._stamps(input, images, change, clock)
            had = batch_schema(layout.kept).empty_table()
            by_log = self.unread and layout.mode == "merge" and bool(input.entries)
            if layout.plain.key and by_log:
                had = self._logged_rows(input, images)
            elif layout.plain.key and not self.distinct:
                had = arrangement.lookup(images.select([column.field for column in layout.plain.key_columns]))
            outcome = modes.apply(layout, images, had, stamps, repeats=by_log)
            if self.fickle and input.entries and not (layout.plain.key or self.unread):
                _check_removals(arrangement, outcome.current)
            index = index.extended([arrangement.write(outcome.current)])
            if not self.distinct and index.size < _COMPACTED_HERE:
                index = replace(arrangement, manifest=index).compacted()
            places, batches = list(zip(*self._cut(input, outcome), strict=True)) or [(), ()]
            written = write(journal, self.track.path("files"), self.table, layout.out, batches)
            distinct = self.distinct or layout.mode == "append"
            pieces += [
                (place, replace(p, distinct=distinct)) for place, p in zip(places, written, strict=True)
            ]
            change, clock = change + input.rows, int(stamps.times.max(initial=clock)) if stamps else clock
        return Settled(pieces, index, clock)

    def _logged_rows(self, input: Input, images: pa.Table) -> pa.Table:
        """Each key's first image, if that is an old row in the log."""
        logged = pa.concat_tables(self.track.trunk.images(entry.piece, ["op"]) for entry in input.entries)
        keys, _ = number_distinct(values_of(images, self.layout.plain.key_columns))
        firsts = np.unique(keys, return_index=True)[1]
        rows = conform(images.take(firsts[logged["op"].to_numpy()[firsts] < 0]), self.layout.kept)
        return with_op(rows, Op.READ)

    def _stamps(self, input: Input, images: pa.Table, change: int, clock: int) -> modes.Stamps:
        """What was read from the table has the time at which the journal got it."""
        times = np.full(len(images), round(self.time * 1e6))
        ids, start = [pa.nulls(0 if input.entries else len(images), pa.string())], 0
        for entry in input.entries:
            own = images["transaction"].slice(start, entry.piece.rows)
            transactions = self.track.transactions(entry.transactions).take(own)
            commits = transactions["commit_time"].cast(pa.int64()).fill_null(round(entry.time * 1e6))
            times[start : start + len(own)] = commits.to_numpy()
            ids += transactions["id"].chunks
            start += len(own)
        if self.layout.mode == "scd2":  # clocks differ, and a version must not end before it begins
            times = np.maximum.accumulate(np.maximum(times, clock))
        return modes.Stamps(np.arange(change, change + len(images)), times, pa.chunked_array(ids))

    def _cut(self, input: Input, outcome: modes.Outcome) -> Iterator[tuple[Place, pa.Table]]:
        """Each entry's images stay in its place, beside those of its transactions' other tables."""
        if not len(images := outcome.images):
            return
        if not input.entries:
            yield from ((self.place, part) for part in (slices(images) if self.distinct else [images]))
            return
        ends = np.searchsorted(outcome.origins, np.cumsum([entry.piece.rows for entry in input.entries]))
        for entry, start, end in zip(input.entries, [0, *ends], ends, strict=False):
            if start < end:
                yield entry.place, images.slice(start, end - start)


def _check_removals(index: Arrangement, images: pa.Table) -> None:
    """Without a key, a removal that matches no row would leave the row there. Shaping afresh finds it."""
    removed = images.filter(pc.less(images["op"], 0)).select([c.field for c in index.schema.columns])
    if len(removed) and overdrawn(pa.concat_tables([index.lookup(removed), images]), index.schema):
        raise Unshapeable(
            "it has no key, and its function gives another result for a row than it did",
            "It is shaped afresh once the sink has caught up.",
        )
