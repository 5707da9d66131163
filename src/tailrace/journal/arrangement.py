"""A table's rows, found by the values of some columns: a log-structured merge tree of immutable files.

Each image has a *place*: 40 bits from a hash of those values, then 24 from its row's identity. So the rows
of one value lie together, and yet a merge can split them, however many they are.
"""

from __future__ import annotations

import math
import uuid
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import islice, pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.journal.blocks import Blocks, Places
from tailrace.journal.root import Journal
from tailrace.model._encode import digests
from tailrace.model.changes import as_changes, batch_schema, initial
from tailrace.model.fold import encoded, net_copies, number_distinct
from tailrace.model.schema import Schema

FILE_BYTES = 48 << 20
_IDENTITY = np.uint64((1 << 24) - 1)
_FEWEST_MERGED, _MOST_MERGED = 4, 16


class TooMuch(Exception):
    """More rows than the caller has room for."""


@dataclass(frozen=True, slots=True)
class Layer:
    """The net effect of consecutive changes. The places of its files do not overlap."""

    schema: str
    files: tuple[Blocks, ...] = ()

    @property
    def size(self) -> int:
        return sum(file.size for file in self.files)


@dataclass(frozen=True, slots=True)
class Manifest:
    """All that an arrangement is. After a TRUNCATE, or if the key or a column of `by` changes, start anew."""

    folder: str  # of the journal
    by: tuple[int, ...]  # column ids
    layers: tuple[Layer, ...] = ()  # oldest first

    def extended(self, layers: Iterable[Layer]) -> Manifest:
        """With what `Arrangement.write` gave, in log order."""
        return replace(self, layers=(*self.layers, *(layer for layer in layers if layer.files)))

    @property
    def files(self) -> set[str]:
        """A file may be deleted once no manifest that can still be read, or be committed, has it."""
        return {file.file for layer in self.layers for file in layer.files}

    @property
    def size(self) -> int:
        return sum(layer.size for layer in self.layers)

    @property
    def due(self) -> int:
        """How many bytes `Arrangement.compacted` would merge."""
        first = _first_due(self.layers)
        return 0 if first is None else sum(layer.size for layer in self.layers[first:])


Merge = Callable[[], Layer]


def _here(merges: Sequence[Merge]) -> list[Layer]:
    return [merge() for merge in merges]


@dataclass(frozen=True, slots=True)
class Arrangement:
    """Rows of earlier schemas are given under `schema`. Nothing changes until a new manifest is stored."""

    journal: Journal
    schema: Schema
    manifest: Manifest

    def add(self, changes: pa.Table) -> Manifest:
        return replace(self, manifest=self.manifest.extended([self.write(changes)])).compacted()

    def write(self, changes: pa.Table) -> Layer:
        """Store images of `batch_schema(schema)`, for `Manifest.extended`. Tasks may do so side by side.

        A row leaves a value only by a negative image with that value. Such an image needs the key and the
        columns of `by`, or all columns if there is no key.
        """
        identity = _hashes(changes.select([column.field for column in self.schema.identity]))
        places = (_hashes(changes.select(self._by)) & ~_IDENTITY) | (identity & _IDENTITY)
        images = [pa.array(places), *(changes[name] for name in _stored(self.schema).names[1:])]
        return self._save(self._folded(pa.Table.from_arrays(images, schema=_stored(self.schema))))

    def lookup(self, values: pa.Table, most: float = math.inf) -> pa.Table:
        """An image of each row that has one of `values`: the columns of `by`, in its order and of its types.

        NULL equals NULL. Raises `TooMuch` soon after it has found `most` bytes.
        """
        images = self._folded(self._read(self.manifest.layers, *_ranges(values), most))
        images = images.filter(pc.greater(images["op"], 0))
        images = images.filter(pc.is_in(encoded(images.select(self._by)), encoded(values)))
        return as_changes(images.drop_columns(["place", "op"]), self.schema)

    def parts(self) -> list[Callable[[], pa.Table]]:
        """Readers that between them give images which add up to all rows."""
        return [partial(self._part, *bounds) for bounds in self._bounds(self.manifest.layers)]

    def compacted(self, run: Callable[[Sequence[Merge]], Sequence[Layer]] = _here) -> Manifest:
        """With few layers. `run` gives the results of tasks, each of which holds about `FILE_BYTES`."""
        layers = self.manifest.layers
        while (first := _first_due(layers)) is not None:
            groups = [layers[i : i + _MOST_MERGED] for i in range(first, len(layers), _MOST_MERGED)]
            merges = [self._merges(group, oldest=group[0] is layers[0]) for group in groups]
            done = iter(run([merge for of_group in merges for merge in of_group]))
            files = [tuple(f for layer in islice(done, len(each)) for f in layer.files) for each in merges]
            layers = (*layers[:first], *(Layer(self.schema.id, each) for each in files if each))
        return replace(self.manifest, layers=layers)

    @property
    def _by(self) -> list[str]:
        return [str(column) for column in self.manifest.by]

    def _part(self, low: int, high: int) -> pa.Table:
        images = self._between(self.manifest.layers, low, high)
        return as_changes(images.drop_columns(["place", "op"]), self.schema).set_column(0, "op", images["op"])

    def _bounds(self, layers: Sequence[Layer]) -> list[tuple[int, int]]:
        """Ranges of places that have about a file's worth each."""
        bounds = [0, 1 << 64]
        if (count := -(-sum(layer.size for layer in layers) // FILE_BYTES)) > 1:
            files = (file for layer in layers for file in layer.files)
            lows = np.sort(np.concatenate([file.entries(self.journal.store)["low"] for file in files]))
            bounds = sorted({*bounds, *lows[np.arange(1, count) * len(lows) // count].tolist()})
        return [(low, end - 1) for low, end in pairwise(bounds)]

    def _between(self, layers: Sequence[Layer], low: int, high: int) -> pa.Table:
        return self._folded(self._read(layers, np.array([low], np.uint64), np.array([high], np.uint64)))

    def _merges(self, layers: Sequence[Layer], oldest: bool) -> list[Merge]:
        bare = replace(self, manifest=replace(self.manifest, layers=()))
        return [partial(bare._merge, layers, low, high, oldest) for low, high in self._bounds(layers)]

    def _merge(self, layers: Sequence[Layer], low: int, high: int, oldest: bool) -> Layer:
        images = self._between(layers, low, high)
        # Without a key, DDL changes a row's identity, so what a removal cancels may be with another task.
        return self._save(
            images.filter(pc.greater(images["op"], 0)) if oldest and self.schema.key else images
        )

    def _read(self, layers: Sequence[Layer], lows: Places, highs: Places, most: float = math.inf) -> pa.Table:
        target = _stored(self.schema)
        found = [target.empty_table()]
        for layer in layers:
            stored = _stored(self.journal.schema(layer.schema))
            for file in layer.files:
                if len(images := file.read(self.journal.store, stored, lows, highs)):
                    columns = (
                        images[c.field] if c.field in stored.names else initial(self.schema, c, len(images))
                        for c in self.schema.columns
                    )
                    found.append(pa.Table.from_arrays([*images.columns[:2], *columns], schema=target))
                    if (most := most - images.nbytes) < 0:
                        raise TooMuch
        return pa.concat_tables(found)

    def _folded(self, images: pa.Table) -> pa.Table:
        """Their net effect, by place."""
        if not len(images):
            return images
        if not self.schema.key:
            rows, signs = net_copies(images, self.schema)
            images = rows.set_column(1, "op", pa.array(signs))
        places = images["place"].to_numpy()
        order = np.argsort(places, kind="stable")
        same = places[order[1:]] == places[order[:-1]]
        if self.schema.key and same.any():
            crowded = np.flatnonzero(np.append(same, False) | np.append(False, same))
            rivals = images.select(["place", *(c.field for c in self.schema.key_columns)]).take(
                order[crowded]
            )
            _, last = number_distinct(encoded(rivals))
            order = np.delete(order, np.delete(crowded, last))
        return images.take(order)

    def _save(self, images: pa.Table) -> Layer:
        if not len(images):
            return Layer(self.schema.id)
        self.journal.save_schema(self.schema)
        name = f"{self.manifest.folder}/{uuid.uuid4().hex}.blocks"
        return Layer(self.schema.id, (Blocks.write(self.journal.store, name, images),))


def _first_due(layers: Sequence[Layer]) -> int | None:
    """The oldest layer that those after it outweigh twice. So a row is rewritten once for each tripling."""
    later = sum(layer.size for layer in layers)
    for index, layer in enumerate(layers[: max(0, len(layers) - _FEWEST_MERGED + 1)]):
        later -= layer.size
        if 2 * layer.size <= later:
            return index
    return None


def _stored(schema: Schema) -> pa.Schema:
    fields = batch_schema(schema)
    return pa.schema([("place", pa.uint64()), *(fields.field(n) for n in ("op", *fields.names[4:]))])


def _hashes(values: pa.Table) -> Places:
    hashes: Places = digests(encoded(values)).to_numpy()
    return hashes


def _ranges(values: pa.Table) -> tuple[Places, Places]:
    lows = np.unique(_hashes(values) & ~_IDENTITY)
    return lows, lows | _IDENTITY
