"""Finding the rows that a batch supersedes, from the identity columns alone.

Memory is bounded on both sides: touched keys come in bundles, and the files' keys in runs.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import cast

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyroaring import BitMap64

from tailrace.model.fold import encoded, number_distinct
from tailrace.model.runs import runs
from tailrace.sinks.lake.keys import Keys, Rising, digests, of_file
from tailrace.sinks.lake.parquet import ordered, read_rows
from tailrace.sinks.lake.positions import as_array, as_bitmap
from tailrace.sinks.lake.table import DataFile, Layout, Version
from tailrace.sinks.lake.touched import Touched

BUNDLE_BYTES = 32 << 20
RUN_BYTES = 64 << 20
_INT64 = np.iinfo(np.int64)


@dataclass(frozen=True, slots=True)
class Target:
    file: DataFile
    part: int  # the part that wrote it, or -1 if the table has it
    rivals: tuple[int, ...]  # the parts that may touch its rows
    purged: bool = False  # whether the batch's `purge` may


class _Sought:
    """Keys to look for. Sieves spare most of both sides the hash table, which is ten times slower."""

    def __init__(self, values: pa.Array, parts: NDArray[np.int64]) -> None:
        self.values, self.parts = values, parts

    @cached_property
    def _digests(self) -> NDArray[np.int32]:
        return digests(self.values)

    @cached_property
    def _latest(self) -> NDArray[np.signedinteger]:
        """By digest, the latest part that may have such a key, or -1."""
        sieve = np.full(_slots(len(self.values)), -1, np.min_scalar_type(-1 - self.parts.max(initial=0)))
        np.maximum.at(sieve, self._digests & (len(sieve) - 1), self.parts.astype(sieve.dtype))
        return sieve

    def matches(
        self, run: Sequence[tuple[int, Keys]]
    ) -> Iterator[tuple[NDArray[np.int64], NDArray[np.int64]]]:
        """For each part and its keys: the rows that a later part has, and the first value each equals."""
        mask = len(self._latest) - 1
        likely = [np.flatnonzero(self._latest.take(keys.digests & mask) > part) for part, keys in run]
        sieve, sieved = np.zeros(_slots(sum(map(len, likely))), np.bool_), []
        for (_, keys), rows in zip(run, likely, strict=True):
            sieve[keys.digests[rows] & (len(sieve) - 1)] = True
            sieved.append(keys.values.take(rows))
        few = np.flatnonzero(sieve.take(self._digests & (len(sieve) - 1)))
        found = pc.index_in(pa.chunked_array(sieved), self.values.take(few)).fill_null(-1).to_numpy()
        for (part, keys), rows in zip(run, likely, strict=True):
            hits, found = found[: len(rows)], found[len(rows) :]
            which = few[hits[hits >= 0]]
            later = self.parts[which] > part
            yield rows[hits >= 0][later] + keys.start, which[later]


def _slots(count: int) -> int:
    return 1 << min((16 * count).bit_length(), 25)


class _Bundle:
    """The keys of some parts, the latest part first, so that a key's first match is its last change."""

    def __init__(self, version: Version, touched: Sequence[tuple[int, Touched]]) -> None:
        self.keys = pa.concat_tables([each.load(version.store) for _, each in touched])
        self.parts = np.repeat([part for part, _ in touched], [each.count for _, each in touched])

    @cached_property
    def as_bytes(self) -> _Sought:
        return _Sought(encoded(self.keys), self.parts)

    @cached_property
    def as_numbers(self) -> _Sought:
        """Without the keys that no int64 can equal."""
        column = ordered(self.keys.column(0)).combine_chunks()
        fits = column.is_valid()
        if pa.types.is_decimal(column.type):
            wide = column.cast(pa.decimal128(38, 0))
            low, high = (pa.scalar(limit, wide.type) for limit in (_INT64.min, _INT64.max))
            fits = pc.and_(pc.greater_equal(wide, low), pc.less_equal(wide, high)).fill_null(False)
        return _Sought(column.filter(fits).cast(pa.int64()), self.parts[fits.to_numpy(zero_copy_only=False)])

    @cached_property
    def _rising(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        values = self.as_numbers.values.to_numpy()
        order = np.argsort(values)
        return values[order], self.as_numbers.parts[order]

    def search(self, keys: Rising, after: int) -> NDArray[np.int64]:
        """The rows that a part later than `after` touches, where a binary search can find them."""
        values, parts = self._rising
        within = slice(values.searchsorted(keys.low), values.searchsorted(keys.high, "right"))
        return keys.rows(values[within][parts[within] > after])

    def look_up(self, run: Sequence[tuple[Target, Keys]]) -> Iterator[tuple[Target, NDArray[np.int64]]]:
        """The same by hashing, with one hash table for the whole run."""
        for kind in (pa.int64(), pa.large_binary()):
            if chosen := [(target, keys) for target, keys in run if keys.values.type == kind]:
                sought = self.as_numbers if kind == pa.int64() else self.as_bytes
                matches = sought.matches([(target.part, keys) for target, keys in chosen])
                for (target, _), (rows, _) in zip(chosen, matches, strict=True):
                    yield target, rows


def superseded(
    version: Version,
    layout: Layout,
    targets: Sequence[Target],
    touched: Mapping[int, Touched],
    purge: Sequence[tuple[str, ...]],
) -> dict[str, BitMap64]:
    """By path, the rows that must go. Some may be dead already."""
    found: dict[str, BitMap64] = defaultdict(BitMap64)
    for file in (target.file for target in targets if target.purged):
        found[file.path] = _find_purged(version, layout, file, purge)
    find = _find_keys if layout.schema.key else _find_copies
    for some in runs(sorted(touched.items(), reverse=True), lambda item: item[1].size, BUNDLE_BYTES):
        parts = {part for part, _ in some}
        chosen = [target for target in targets if not parts.isdisjoint(target.rivals)]
        find(version, layout, chosen, _Bundle(version, some), found)
    return {path: rows for path, rows in found.items() if rows}


def _find_purged(
    version: Version, layout: Layout, file: DataFile, purge: Sequence[tuple[str, ...]]
) -> BitMap64:
    fields = layout.fields[: len(purge[0])]
    sought = encoded(pa.table(list(zip(*purge, strict=True)), [field.name for field in fields]))
    found, start = BitMap64(), 0
    for rows in read_rows(version.store, file, layout, fields):
        hits = pc.is_in(encoded(rows), sought).to_numpy(zero_copy_only=False)
        found |= as_bitmap(np.flatnonzero(hits) + start)
        start += len(rows)
    return found


def _find_keys(
    version: Version, layout: Layout, targets: Sequence[Target], bundle: _Bundle, found: dict[str, BitMap64]
) -> None:
    pieces = ((target, keys) for target in targets for keys in of_file(version, layout, target.file))
    for run in runs(pieces, lambda piece: piece[1].size, RUN_BYTES):
        for target, keys in run:
            if isinstance(keys, Rising):
                found[target.file.path] |= as_bitmap(bundle.search(keys, target.part))
        for target, rows in bundle.look_up(
            [(target, keys) for target, keys in run if isinstance(keys, Keys)]
        ):
            found[target.file.path] |= as_bitmap(rows)


def _find_copies(
    version: Version, layout: Layout, targets: Sequence[Target], bundle: _Bundle, found: dict[str, BitMap64]
) -> None:
    """Equal rows are interchangeable, so any live copies will do, as long as their number is right."""
    values = encoded(bundle.keys.drop_columns("copies"))
    numbers, last = number_distinct(values)
    sought = _Sought(values.take(last), bundle.parts[last])
    owed = np.zeros(len(last), np.int64)
    np.add.at(owed, numbers, bundle.keys["copies"].to_numpy())
    for target in targets:
        if not owed.any():
            return
        dead = as_array(version.dead_rows(target.file) | found[target.file.path])
        whole_rows = cast(Iterator[Keys], of_file(version, layout, target.file))
        for run in runs(whole_rows, lambda keys: keys.size, RUN_BYTES):
            rows, which = map(np.concatenate, zip(*sought.matches([(-1, keys) for keys in run]), strict=True))
            live = ~np.isin(rows, dead)
            order = np.argsort(which[live], kind="stable")
            rows, which = rows[live][order], which[live][order]
            taken = np.arange(len(which)) - np.searchsorted(which, which) < owed[which]
            np.subtract.at(owed, which[taken], 1)
            found[target.file.path] |= as_bitmap(rows[taken])
