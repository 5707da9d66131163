"""From shaped images to what a sink gets in each table mode.

A row's old values are the ones that the sink was given, never the log's: those may lack values, or follow a
change that was not logged.
"""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.formats.typed import op_names
from tailrace.model.changes import META, Op, batch_schema, conform, with_op
from tailrace.model.fold import encoded, number_distinct, values_of
from tailrace.model.schema import Schema
from tailrace.pipeline.shaping.plain import LEFT_OUT
from tailrace.pipeline.shaping.recipe import Layout

Indexes = NDArray[np.int64]
_TIME = pa.timestamp("us", "UTC")


@dataclass(frozen=True, slots=True)
class Stamps:
    """For each image."""

    changes: Indexes
    times: Indexes  # in microseconds
    transactions: pa.ChunkedArray


@dataclass(frozen=True, slots=True)
class Outcome:
    images: pa.Table  # for the sink
    origins: Indexes  # for each of those, the shaped image that it comes of
    current: pa.Table  # images that bring the table's arrangement up to date


def apply(
    layout: Layout, images: pa.Table, had: pa.Table, stamps: Stamps | None, repeats: bool = False
) -> Outcome:
    """`had` are the current rows of the images' keys. All modes but merge need `stamps`.

    With `repeats`, an update of a key counts even if it seems to change nothing.
    """
    images = conform(images, layout.kept)
    if stamps and layout.mode == "scd2":
        valid_from, current = pa.array(stamps.times, _TIME), pa.repeat(True, len(images))
        images = _with(
            images, layout.kept, _change=pa.array(stamps.changes), _valid_from=valid_from, _current=current
        )
    rows = pa.concat_tables([had, images])
    if layout.plain.key:
        at, old, new = _keyed(rows, len(had), layout.plain, repeats)
    else:  # nothing would tell which row an update in a log had replaced
        at, old, new = _keyless(rows, layout.plain, updates=layout.mode == "merge")
    read = rows["op"].to_numpy()[at] == Op.READ
    ops = np.select([new < 0, old >= 0, read], [Op.DELETE, Op.AFTER, Op.READ], Op.INSERT)
    befores = np.where(new < 0, Op.DELETE, Op.BEFORE)
    there = np.stack([old, new], 1).ravel() >= 0
    origins, both = np.repeat(at, 2)[there], np.stack([befores, ops], 1).ravel()[there]
    current = _images(rows, np.stack([old, new], 1).ravel()[there], origins, both)
    if stamps is None:
        return Outcome(current, origins - len(had), current)
    if layout.mode == "scd2":
        ends = pa.array(stamps.times[origins - len(had)], _TIME, mask=both > 0)
        versions = _with(current, layout.out, _valid_to=ends, _current=pa.array(both > 0))
        return Outcome(with_op(versions, Op.INSERT), origins - len(had), current)
    last, own = conform(_images(rows, np.where(new < 0, old, new), at, ops), layout.out), at - len(had)
    if layout.mode == "soft_delete":
        times = pa.array(stamps.times[own], _TIME, mask=new >= 0)
        last = _with(last, layout.out, _deleted=pa.array(new < 0), _deleted_at=times)
    else:
        last = _with(
            last,
            layout.out,
            _change=pa.array(stamps.changes[own]),
            _op=op_names(ops),
            _changed_at=pa.array(stamps.times[own], _TIME),
            _transaction=stamps.transactions.take(own),
        )
    return Outcome(with_op(last, Op.INSERT), own, current)


def _keyed(rows: pa.Table, start: int, plain: Schema, repeats: bool) -> tuple[Indexes, Indexes, Indexes]:
    """The images from `start` on that change a row, and for each, its row before and after, or -1."""
    ops, (keys, _) = rows["op"].to_numpy(), number_distinct(values_of(rows, plain.key_columns))
    superseded = np.append((ops[:-1] == Op.BEFORE) & (keys[:-1] == keys[1:]), False)[: len(ops)]

    def olds(at: Indexes) -> Indexes:
        by_key = np.argsort(keys[at], kind="stable")
        earlier, later = at[by_key[:-1]], by_key[1:]
        follows = (keys[earlier] == keys[at[later]]) & (ops[earlier] > 0)
        found = np.full(len(at), -1)
        found[later[follows]] = earlier[follows]
        return found

    at = np.flatnonzero(~superseded)
    if not repeats:
        at = at[~_alike(rows, plain, olds(at), np.where(ops[at] > 0, at, -1))]
    old, new = olds(at), np.where(ops[at] > 0, at, -1)
    real = (at >= start) & ((old >= 0) | (new >= 0))
    return at[real], old[real], new[real]


def _keyless(rows: pa.Table, plain: Schema, updates: bool) -> tuple[Indexes, Indexes, Indexes]:
    ops, at = rows["op"].to_numpy(), np.arange(len(rows))
    ends_pair = np.append(False, (ops[:-1] == Op.BEFORE) & (ops[1:] == Op.AFTER))[: len(ops)]
    idle = _alike(rows, plain, np.where(ends_pair, at - 1, -1), at)
    joined = ends_pair if updates else idle
    real = (ops != LEFT_OUT) & ~idle & ~np.roll(joined, -1)
    old = np.select([joined, ops < 0], [at - 1, at], -1)
    return at[real], old[real], np.where(ops > 0, at, -1)[real]


def _alike(rows: pa.Table, plain: Schema, old: Indexes, new: Indexes) -> NDArray[np.bool_]:
    alike = (old >= 0) & (new >= 0)
    if alike.any():
        values = rows.select([column.field for column in plain.columns])
        before, after = (encoded(values.take(side[alike])) for side in (old, new))
        alike[alike] = pc.equal(before, after).to_numpy(zero_copy_only=False)
    return alike


def _images(rows: pa.Table, picks: Indexes, origins: Indexes, ops: NDArray[np.integer]) -> pa.Table:
    """The values of `picks`, in the transactions and places of `origins`."""
    if len(picks) == len(rows) and np.array_equal(picks, np.arange(len(rows))):
        values = rows  # as in a snapshot
    else:
        values = rows.take(picks)
    steps_back = (ops == Op.BEFORE) & (rows["op"].to_numpy()[origins] == Op.AFTER)
    orders = pa.array(rows["order"].to_numpy()[origins] - steps_back)
    meta = [
        pa.array(ops, pa.int8()),
        rows["transaction"].take(origins),
        orders,
        pa.nulls(len(picks), pa.binary()),
    ]
    return pa.Table.from_arrays([*meta, *values.columns[len(META) :]], schema=rows.schema)


def _with(images: pa.Table, schema: Schema, **values: pa.Array) -> pa.Table:
    given = {column.field: values[column.name] for column in schema.columns if column.name in values}
    cells = [given[name] if name in given else images[name] for name in images.column_names]
    return pa.Table.from_arrays(cells, schema=batch_schema(schema))
