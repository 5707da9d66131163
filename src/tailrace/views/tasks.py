"""What executors do for a view, Spark's own SQL aside. They return files' names, never rows."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.journal import fill
from tailrace.journal.arrangement import Arrangement, Layer, Manifest, TooMuch
from tailrace.journal.records import Blob, Piece
from tailrace.journal.segment import new_file
from tailrace.journal.track import Track
from tailrace.model._encode import buckets
from tailrace.model.changes import Op, as_changes, batch_schema, conform, with_op
from tailrace.model.fold import comparable, encoded, last_per_key, net_copies, number_distinct, values_of
from tailrace.model.schema import Column, Schema, TableId
from tailrace.reconcile.attempt import slices
from tailrace.reconcile.compare import Difference, difference
from tailrace.reconcile.repair import images_of
from tailrace.reconcile.verdict import keys
from tailrace.views.layout import Unfit
from tailrace.views.recipe import Intake, Recipe, fitted


@dataclass(frozen=True, slots=True)
class Written:
    """What one task adds."""

    layers: Mapping[int, Layer] = field(default_factory=dict)  # by the index's place
    pieces: Sequence[Piece] = ()
    seeds: tuple[int, Blob, int] | None = None  # an input, its changed rows' entries, and their size


@dataclass(frozen=True, slots=True)
class Share:
    """Some affected anchors, with the rows that they need."""

    anchors: Blob
    inputs: Sequence[Blob]
    old: Blob  # the view's rows


def net_changes(track: Track, intake: Intake, parts: Sequence[Sequence[Piece]], index: int) -> pa.Table:
    """What one part of an input's new pieces adds to the later ones, under `intake.read`."""
    schema = intake.read
    completed = fill.complete(track, parts[index], old=not schema.key)
    changes = pa.concat_tables(conform(changes, schema) for _, changes in completed)
    if not schema.key:
        rows, signs = net_copies(changes, schema)
        return rows.set_column(0, "op", pa.array(signs))
    changes, fields = last_per_key(changes, schema), [column.field for column in schema.key_columns]
    for part in parts[index + 1 :]:
        later = comparable(pa.concat_tables(track.images(piece, fields) for piece in part))
        changes = changes.filter(pc.invert(pc.is_in(values_of(changes, schema.key_columns), later)))
    return changes


@dataclass(frozen=True, slots=True)
class Bench:
    """A view's indexes as they stand, and where to write."""

    track: Track
    table: TableId
    recipe: Recipe
    manifests: Sequence[Manifest]
    scratch: str  # a folder for what no one needs after the round
    delivered: str  # and one for the view's changes

    def arrangement(self, place: int) -> Arrangement:
        return Arrangement(self.track.journal, self.recipe.indexes[place].schema, self.manifests[place])

    def with_layers(self, results: Sequence[Written]) -> Bench:
        manifests = [
            manifest.extended(result.layers[place] for result in results if place in result.layers)
            for place, manifest in enumerate(self.manifests)
        ]
        return replace(self, manifests=manifests)

    def index_rows(self, input: int, images: pa.Table) -> Written:
        """Add images of an input to its indexes."""
        intake, layers = self.recipe.intakes[input], {}
        for place, index in enumerate(intake.indexes, self.recipe.place(input)):
            layers[place] = self.arrangement(place).write(conform(images, index.schema))
        return Written(layers)

    def index_changes(self, input: int, changes: pa.Table) -> Written:
        """The same for `net_changes`, noting where the rows were and are."""
        intake = self.recipe.intakes[input]
        if key := intake.kept.key_columns:
            by_key = intake.index(key)
            old = self.arrangement(self.recipe.place(input, by_key)).lookup(_of(changes, key))
            new = changes.filter(pc.greater(changes["op"], 0))
            if not by_key:  # it has every column, so a change to none that the view reads can end here
                before, after = (values_of(rows, intake.kept.columns) for rows in (old, new))
                old = old.filter(pc.invert(pc.is_in(before, after)))
                new = new.filter(pc.invert(pc.is_in(after, before)))
            changes = pa.concat_tables([with_op(conform(old, intake.kept), Op.DELETE), new])
        if not len(changes):
            return Written()
        entries = _distinct(_of(changes, intake.columns(self.recipe.layout.entry(input))))
        return replace(
            self.index_rows(input, changes), seeds=(input, self._keep([entries])[0], entries.nbytes)
        )

    def affected(self, seeds: Sequence[tuple[int, Blob, int]], room: int) -> tuple[Blob, int] | None:
        """The anchors that changed rows lead up to, and how many. None if they do not fit in `room`.

        Rows on the way are as they are now. One that has changed too has a seed of its own for how it was.
        """
        layout, intakes = self.recipe.layout, self.recipe.intakes
        if sum(size for _, _, size in seeds) > room:
            return None
        found = {
            input: [self.track.read(b) for i, b, _ in seeds if i == input] for input in range(len(intakes))
        }
        for link in (link for link in reversed(layout.links) if found[link.child.input]):
            input, intake = link.parent.input, intakes[link.parent.input]
            columns, entry = intake.columns(link.parent), intake.columns(layout.entry(input))
            values = fitted(pa.concat_tables(found[link.child.input]).drop_null(), columns)
            if columns != entry:
                try:
                    rows = self.arrangement(self.recipe.place(input, intake.index(columns))).lookup(
                        values, room
                    )
                except TooMuch:
                    return None
                values = _of(rows, entry)
            found[input].append(_distinct(values))
        anchors = _distinct(pa.concat_tables(found[layout.root.input]))
        return self._keep([anchors])[0], len(anchors)

    def gather(self, affected: Blob, index: int, count: int, room: int) -> Share | None:
        """One of `count` shares of the anchors. None if its rows do not fit in `room`."""
        layout, intakes, anchors = self.recipe.layout, self.recipe.intakes, self.track.read(affected)
        anchors = anchors.filter(pc.equal(buckets(encoded(anchors), count), index))

        def lookup(place: int, values: pa.Table) -> pa.Table:
            nonlocal room
            rows = self.arrangement(place).lookup(values, room)
            room -= rows.nbytes
            return rows

        try:
            old = lookup(-1, fitted(anchors, self.recipe.anchor))
            rows = {layout.root.input: lookup(self.recipe.place(layout.root.input), anchors)}
            for link in layout.links:
                parent, child = link.parent.input, link.child.input
                values = _of(rows[parent], intakes[parent].columns(link.parent)).drop_null()
                rows[child] = lookup(
                    self.recipe.place(child), fitted(values, intakes[child].columns(link.child))
                )
        except TooMuch:
            return None
        blobs = self._keep([anchors, old, *(conform(rows[i], each.read) for i, each in enumerate(intakes))])
        return Share(blobs[0], blobs[2:], blobs[1])

    def write_share(self, share: Share, rows: pa.Table) -> Written:
        """The changes from a share's old rows to `rows`."""
        schema, anchor = self.recipe.schema, self.recipe.anchor
        self._check_unique(rows)
        wanted = encoded(fitted(self.track.read(share.anchors), anchor))
        if pc.is_in(encoded(_of(rows, anchor)), wanted).false_count:
            raise Unfit(
                f"{anchor[0].name} has another value in the view than when it is computed alone",
                "Write it in another way, without anything that changes from one run to the next.",
            )
        batches = list(images_of(difference(rows, self.track.read(share.old), schema), schema))
        if not batches:
            return Written()
        layer = self.arrangement(-1).write(pa.concat_tables(batches))
        return Written({len(self.manifests) - 1: layer}, self._write(self.delivered, batches))

    def write_content(self, folder: str, indexed: bool, rows: pa.Table) -> Written:
        """Some of the view's rows, among which are all that have their keys."""
        self._check_unique(rows)
        pieces = [replace(piece, distinct=True) for piece in self._write(folder, slices(rows))]
        return Written({len(self.manifests) - 1: self.arrangement(-1).write(rows)} if indexed else {}, pieces)

    def write_difference(self, found: Difference) -> Sequence[Piece]:
        return self._write(self.delivered, images_of(found, self.recipe.schema))

    def _check_unique(self, rows: pa.Table) -> None:
        if key := self.recipe.schema.key_columns:
            numbers, last = number_distinct(values_of(rows, key))
            if len(last) < len(rows):
                twice = next(keys(rows.take([last[np.bincount(numbers).argmax()]]), key))
                raise Unfit(
                    f"it has more than one row with {twice}", "GROUP BY the columns that should be its key."
                )

    def _write(self, folder: str, batches: Iterable[pa.Table]) -> list[Piece]:
        body = new_file(folder)
        pieces = [body.add_piece(self.table, self.recipe.schema, batch) for batch in batches]
        if pieces:
            self.track.journal.store.upload(body.file, body.take())
        return pieces

    def _keep(self, tables: Sequence[pa.Table]) -> list[Blob]:
        body = new_file(self.scratch)
        blobs = [body.add(table.combine_chunks()) for table in tables]
        self.track.journal.store.replace(body.file, b"".join(body.take()), durable=False)
        return blobs


def collected(batches: Iterable[pa.RecordBatch], schema: Schema, signed: bool = False) -> pa.Table:
    """As images, what Spark gives: the columns of `schema` in order, after `op` if they are `signed`."""
    if not (found := [batch for batch in batches if len(batch)]):
        return batch_schema(schema).empty_table()
    cells = pa.Table.from_batches(found).columns
    values = [cell.cast(c.arrow) for cell, c in zip(cells[signed:], schema.columns, strict=True)]
    images = as_changes(pa.table(values, [column.field for column in schema.columns]), schema)
    return images.set_column(0, "op", cells[0]) if signed else images


def _of(images: pa.Table, columns: Sequence[Column]) -> pa.Table:
    return pa.table([images[c.field] for c in columns], [str(place) for place in range(len(columns))])


def _distinct(values: pa.Table) -> pa.Table:
    return values.take(number_distinct(comparable(values))[1])
