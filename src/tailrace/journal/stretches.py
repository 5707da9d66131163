"""A segment's delivered changes in source order across tables, each with its place in its transaction."""

from __future__ import annotations

from bisect import bisect_left
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from functools import cached_property, lru_cache
from itertools import groupby, pairwise

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.journal.ahead import completed
from tailrace.journal.records import NUMBERS_PER_IMAGE, Footer, Group, Piece
from tailrace.journal.track import Track
from tailrace.model.changes import Op
from tailrace.model.names import source_of
from tailrace.model.schema import TableId
from tailrace.model.stream import PLACES, Strand, Stretch

Window = Callable[[TableId], range]  # the numbers of a table that are wanted
ALL = range(1 << 62)
NONE = range(0)

_META = ("op", "transaction", "order")


@dataclass(frozen=True, slots=True)
class _Edges:
    first: str | None  # the ids of a group's transactions
    last: str | None
    alone: bool  # those are one
    counts: Counter[TableId]  # of the last one's changes


class Stretches:
    """One for each group that has tables that are `counted`. Places count only those tables' changes."""

    def __init__(
        self, track: Track, footer: Footer, counted: Callable[[TableId], bool] | None = None
    ) -> None:
        self._track, self._time = track, round(footer.time * 1e6)
        self._folded = footer.folded
        self.groups = [
            Group(pieces, group.transactions)
            for group in footer.groups
            if (pieces := tuple(p for p in group.pieces if _is_sent(p) and (not counted or counted(p.table))))
        ]
        self._filled = [i for i, group in enumerate(self.groups) if any(p.rows for p in group.pieces)]
        self._truncates = [i for i in self._filled if self.groups[i].pieces[0].truncate]
        self._edges: dict[int, _Edges] = {}
        self._carried: dict[int, Counter[TableId]] = {}

    def __iter__(self) -> Iterator[Stretch]:
        return map(self.load, range(len(self.groups)))

    def has(self, index: int, window: Window) -> bool:
        return any(_overlaps(piece, window(piece.table)) for piece in self.groups[index].pieces)

    def load(self, index: int, window: Window = lambda _: ALL) -> Stretch:
        """With only the strands in `window`."""
        track, group = self._track, self.groups[index]
        wanted = [_overlaps(piece, window(piece.table)) for piece in group.pieces]
        images = [
            completed(track, piece) if want else track.images(piece, _META)
            for piece, want in zip(group.pieces, wanted, strict=True)
        ]
        at = bisect_left(self._filled, index)
        before = self._filled[at - 1] if at else None
        at += at < len(self._filled) and self._filled[at] == index
        after = self._filled[at] if at < len(self._filled) else None
        if any(piece.rows for piece in group.pieces):
            begins, ends = not self._joined(before, index), not self._joined(index, after)
        else:
            begins = ends = not self._joined(before, after)
        earlier = Counter[TableId]() if begins or before is None else self._through(before)
        snapshot = self._snapshot_of(index)
        places = _places(group.pieces, images, earlier, ends and snapshot is None)
        row_places = self._row_places(index, images, earlier, ends)
        strands: list[Strand] = []
        for piece, want, its_images, its_places in zip(group.pieces, wanted, images, places, strict=True):
            its_row_places = next(row_places, None)
            if want:
                assert piece.number is not None
                strand = Strand(
                    piece.table,
                    track.journal.schema(piece.schema),
                    piece.number,
                    its_images,
                    its_places,
                    piece.first or bool(piece.previous),
                    track.journal.schema(piece.previous) if piece.previous else None,
                    snapshot is not None,
                    snapshot is not None and snapshot != self._snapshot_of(index - 1),
                    snapshot is not None and snapshot != self._snapshot_of(index + 1),
                    its_row_places,
                    bool(piece.span),
                    not self._folded and index in self._rereads,
                )
                strands += filter(None, [within(strand, window(piece.table))])
        transactions = track.transactions(group.transactions)
        if group.transactions is None:
            time = pa.array([self._time], transactions["commit_time"].type)
            transactions = transactions.set_column(1, "commit_time", time)
        kind = track.journal.kind(source_of(track.name))
        return Stretch(track.name, kind, self._time, strands, transactions, begins, ends, dict(earlier))

    def _row_places(
        self, index: int, images: Sequence[pa.Table], earlier: Counter[TableId], ends: bool
    ) -> Iterator[pa.Table]:
        """Nothing unless there are TRUNCATEs earlier in its first transaction, or they end its last."""
        if not self._truncates or index not in self._filled or (ends and not earlier):
            return iter(())
        at, truncated, only_truncates = self._filled.index(index), Counter[TableId](), False
        for other, own in pairwise(self._filled[at::-1] if earlier and self._truncates[0] < index else ()):
            if not ((other == index or self._edges_of(other).alone) and self._joined(own, other)):
                break
            truncated[self.groups[own].pieces[0].table] += own in self._truncates
        for own, other in pairwise(self._filled[at:]):
            if not self._joined(own, other):
                break
            if not (only_truncates := other in self._truncates):
                break
        if not (truncated.total() or only_truncates):
            return iter(())
        return _places(self.groups[index].pieces, images, earlier - truncated, ends or only_truncates)

    @cached_property
    def _rereads(self) -> set[int]:
        """The groups of snapshots that do not begin their tables."""
        runs = (list(run) for table, run in groupby(range(len(self.groups)), self._snapshot_of) if table)
        return {index for run in runs if self.groups[run[0]].pieces[0].number for index in run}

    def _snapshot_of(self, index: int) -> TableId | None:
        piece = self.groups[index].pieces[0] if 0 <= index < len(self.groups) else None
        return piece.table if piece and piece.distinct else None

    def _joined(self, first: int | None, second: int | None) -> bool:
        """Whether a transaction goes on from one group to another. A repair's difference is one."""
        if first is None or second is None or self._snapshot_of(first) or self._snapshot_of(second):
            return False
        one, other = self.groups[first], self.groups[second]
        if one.transactions is None or other.transactions is None:
            return one.transactions == other.transactions
        ids = [self._track.transactions(group.transactions)["id"] for group in (one, other)]
        if one.transactions != other.transactions and ids[0][-1] != ids[1][0]:
            return False
        return self._edges_of(first).last == self._edges_of(second).first

    def _through(self, index: int) -> Counter[TableId]:
        """The changes of a group's last transaction, in that group and before it."""
        chain, at = [], bisect_left(self._filled, index)
        total = Counter[TableId]()
        while True:
            if (known := self._carried.get(self._filled[at])) is not None:
                total = known
                break
            chain.append(own := self._filled[at])
            if not (at and self._edges_of(own).alone and self._joined(self._filled[at - 1], own)):
                break
            at -= 1
        for own in reversed(chain):
            total = self._carried[own] = total + self._edges_of(own).counts
        return total

    def _edges_of(self, index: int) -> _Edges:
        if index not in self._edges:
            group = self.groups[index]
            metas = [(p.table, *_meta(self._track, p)) for p in group.pieces if p.rows]
            first, last = min(int(t[0]) for _, _, t in metas), max(int(t[-1]) for _, _, t in metas)
            counts = Counter[TableId]()
            for table, ops, transactions in metas:
                counts[table] += int(np.count_nonzero((transactions == last) & (ops != Op.BEFORE)))
            ids = self._track.transactions(group.transactions)["id"]
            self._edges[index] = _Edges(ids[first].as_py(), ids[last].as_py(), first == last, +counts)
        return self._edges[index]


def within(strand: Strand, numbers: range) -> Strand | None:
    """The changes whose numbers are in a range. One that it cuts in two counts as the later side's.

    An announcement has the number of the change after it, so an odd bound parts the two.
    """
    count = len(strand.images)
    if not count:
        return strand if strand.number in numbers else None

    def index(number: int) -> int:
        if strand.sparse:
            return int(np.searchsorted(strand.numbers(), number - number % NUMBERS_PER_IMAGE))
        at = min(count, max(0, (number - strand.number) // NUMBERS_PER_IMAGE))
        return at - (at < count and strand.images["op"][at].as_py() == Op.AFTER)

    start, stop = index(numbers.start), index(numbers.stop)
    announces = strand.announces and strand.number in numbers
    if (start, stop, announces) == (0, count, strand.announces):
        return strand
    if start >= stop and not announces:
        return None
    return replace(
        strand,
        number=int(strand.numbers(start, 1)[0])
        if strand.sparse
        else strand.number + NUMBERS_PER_IMAGE * start,
        images=strand.images.slice(start, stop - start),
        places=strand.places.slice(start, stop - start),
        announces=announces,
        opens=strand.opens and not start,
        closes=strand.closes and stop == count,
        row_places=strand.row_places and strand.row_places.slice(start, stop - start),
    )


def _is_sent(piece: Piece) -> bool:
    return piece.number is not None and not piece.silent


def _overlaps(piece: Piece, numbers: range) -> bool:
    assert piece.number is not None
    return max(piece.number, numbers.start) < min(max(piece.end, piece.number + 1), numbers.stop)


@lru_cache(maxsize=8)
def _meta(track: Track, piece: Piece) -> tuple[NDArray[np.int8], NDArray[np.int32]]:
    images = track.images(piece, _META[:2])
    return images["op"].to_numpy(), images["transaction"].to_numpy()


def _places(
    pieces: Sequence[Piece], images: Sequence[pa.Table], earlier: Counter[TableId], ends: bool
) -> Iterator[pa.Table]:
    ops, transactions, orders = (np.concatenate([each[name].to_numpy() for each in images]) for name in _META)
    sizes = [len(each) for each in images]
    if not len(ops):
        yield from (PLACES.empty_table() for _ in sizes)
        return
    codes = {table: code for code, table in enumerate(dict.fromkeys(piece.table for piece in pieces))}
    tables = np.repeat([codes[piece.table] for piece in pieces], sizes)
    by_order = np.argsort(orders, kind="stable")
    place, total = _counted(by_order, transactions, ops)
    table_place = place.copy()
    if len(codes) > 1:
        by_table = by_order[np.argsort(tables[by_order], kind="stable")]
        table_place, _ = _counted(by_table, tables << 32 | transactions, ops)
    last = (place == total - 1) & (ends | (transactions != transactions.max()))
    if earlier:
        goes_on = transactions == transactions.min()
        place += goes_on * earlier.total()
        table_place += goes_on * np.array([earlier[table] for table in codes])[tables]
    whole = pa.table([place, table_place, last], PLACES)
    for size, end in zip(sizes, np.cumsum(sizes), strict=True):
        yield whole.slice(end - size, size)


def _counted(
    by: NDArray[np.int64], runs: NDArray[np.integer], ops: NDArray[np.int8]
) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """With images sorted `by`: how many changes are before each in its run, and how many that has."""
    runs, counts = runs[by], (ops[by] != Op.BEFORE).astype(np.int64)
    starts = np.flatnonzero(np.append(True, runs[1:] != runs[:-1]))
    lengths = np.diff(starts, append=len(runs))
    before = np.cumsum(counts) - counts
    place, total = np.empty_like(before), np.empty_like(before)
    place[by] = before - np.repeat(before[starts], lengths)
    total[by] = np.repeat(np.add.reduceat(counts, starts), lengths)
    return place, total
