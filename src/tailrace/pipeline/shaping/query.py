"""A filter, a projection and a function as one query. A column, `_row`, ties each result to its image."""

from __future__ import annotations

from collections.abc import Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from pyspark import errors
from pyspark.sql import DataFrame, types

from tailrace.journal import Journal
from tailrace.journal.records import Blob
from tailrace.journal.segment import new_file
from tailrace.model.changes import as_rows
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.schema import Column, Schema
from tailrace.model.transforms import Transform
from tailrace.pipeline.frames import cause_of, data_type, storable
from tailrace.pipeline.jobs import Spark, from_text, result
from tailrace.pipeline.queries import Session, is_of_a_value
from tailrace.pipeline.rows import BATCH_ROWS
from tailrace.pipeline.shaping import functions
from tailrace.pipeline.shaping.inputs import Input
from tailrace.pipeline.shaping.recipe import Recipe, Unshapeable
from tailrace.reconcile.cluster import pack

ROW = "_row"
IMAGE_BITS = 32  # of `_row`. Those above name the input
Job = tuple[Input, tuple[str, ...]]  # with its table's values for the route's columns

_ORIGIN = "tailrace"  # in a field's metadata, which Spark keeps only while the column is passed on unchanged
_OF_ROW, _OF_ROUTE = -1, -2
_FILE_BYTES = 64 << 20
_REMEDY = "Correct the transform."
# What a value can cause without an SQLSTATE that says so. Anything else may pass.
_OF_VALUES = (
    errors.ArithmeticException,
    errors.ArrayIndexOutOfBoundsException,
    errors.DateTimeException,
    errors.IllegalArgumentException,
    errors.PythonException,
    errors.SparkRuntimeException,
    errors.SparkUpgradeException,
    errors.UnsupportedOperationException,
)


def check(spark: Spark, sink: str, transform: Transform) -> None:
    """Raises `ConfigError` for what is wrong whatever columns the table has."""
    if transform.python:
        functions.load(transform.python, transform.folder)
    one = spark.session.range(1)
    for key, step in ("filter", _filtered), ("projection", _projected):
        try:
            step(one, transform).schema  # noqa: B018 (Spark Connect is lazy)
        except errors.ParseException as error:
            raise ConfigError(
                f"The {key} for {transform.table} in sink {sink} is not Spark SQL: {cause_of(error)}", _REMEDY
            ) from None
        except errors.AnalysisException:
            continue


def columns(session: Session, recipe: Recipe, source: Schema) -> list[Column]:
    """Those that the query gives. One that is the source's own, under any name, has its id."""
    frame, found = _query(session.frame(0, lambda _: (), _input_type(recipe, source)), recipe.transform)
    by_id, given = {column.id: column for column in source.columns}, []
    origins = {field.name: field.metadata.get(_ORIGIN) for field in frame.schema.fields}
    if origins.get(ROW) != _OF_ROW:
        raise Unshapeable(
            f"its function does not pass on the column {ROW}, which ties each result to its change",
            "Select it too. To aggregate, use a view.",
        )
    for column in found:
        origin = origins[column.name]
        if origin in by_id and by_id[origin].type == column.type:
            given.append(replace(by_id[origin], name=column.name))
        elif column.name != ROW and not (origin == _OF_ROUTE and column.name in recipe.tenancy):
            given.append(column)
    return given


def evaluate(
    session: Session, journal: Journal, folder: str, recipe: Recipe, source: Schema, jobs: Sequence[Job]
) -> list[list[Blob]]:
    """For each job, the query's rows, in files of `folder`."""
    packs = pack(list(enumerate(jobs)), lambda item: item[1][0].size, session.partitions)
    frame = session.frame(
        len(packs), partial(_typed, packs, source, recipe.tenancy), _input_type(recipe, source)
    )
    frame, _ = _query(frame, recipe.transform)
    keep = partial(_keep, journal, folder, frame.columns)
    frame = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))  # mapInArrow parses names
    try:
        found = session.collect(session.mapped(frame, keep, "result binary"))
    except Unavailable as error:
        cause = error.__cause__
        if cause and (isinstance(cause, _OF_VALUES) or is_of_a_value(cause)) and not from_text(cause):
            raise Unshapeable(
                f"its transform fails on a row: {cause_of(cause)}", "Correct the transform or the row."
            ) from None
        raise
    blobs: list[list[Blob]] = [[] for _ in jobs]
    for index, blob in (pair for pairs in found for pair in pairs):
        if not 0 <= index < len(jobs):
            raise Unshapeable(f"its function makes rows whose {ROW} is not that of a change", _REMEDY)
        blobs[index].append(blob)
    return blobs


def _input_type(recipe: Recipe, source: Schema) -> types.StructType:
    fields = [(name, types.StringType(), _OF_ROUTE) for name in recipe.tenancy]
    own = [(column.name, data_type(column), column.id) for column in source.columns]
    if any(name.lower() == ROW for name, *_ in own):
        raise Unshapeable(
            f"it has a column named {ROW}, which transforms use", "Drop it under the source's 'columns'."
        )
    every = [*fields, *own, (ROW, types.LongType(), _OF_ROW)]
    return types.StructType([types.StructField(name, kind, True, {_ORIGIN: id}) for name, kind, id in every])


def _query(frame: DataFrame, transform: Transform) -> tuple[DataFrame, list[Column]]:
    with _blaming("filter or projection"):
        try:
            shaped = _projected(_filtered(frame, transform), transform)
            shaped.schema  # noqa: B018 (Spark Connect is lazy)
        except errors.AnalysisException:  # the filter may name what the projection gives
            shaped = _filtered(_projected(frame, transform), transform)
        if not transform.python:
            return storable(shaped)
    function = functions.load(transform.python, transform.folder)
    with _blaming("function", Exception):
        if not isinstance(returned := function(shaped), DataFrame):
            raise TailraceError(f"it returns {type(returned).__name__}, not a DataFrame", _REMEDY)
        return storable(returned)


def _filtered(frame: DataFrame, transform: Transform) -> DataFrame:
    return frame.where(transform.filter) if transform.filter else frame


def _projected(frame: DataFrame, transform: Transform) -> DataFrame:
    if not transform.projection:
        return frame
    text = transform.projection.replace("{", "{{").replace("}", "}}")
    both = frame.sparkSession.sql(f"SELECT {text}\n, {ROW} AS {ROW}_kept FROM {{rows}}", rows=frame)
    return both.drop(ROW).withColumnRenamed(f"{ROW}_kept", ROW)  # a * has it too


@contextmanager
def _blaming(what: str, kind: type[Exception] = errors.AnalysisException) -> Iterator[None]:
    try:
        yield
    except TailraceError as error:
        raise Unshapeable(f"its {what} is unfit, as {error.cause}", error.remedy) from None
    except kind as error:
        raise Unshapeable(f"its {what} does not fit it: {cause_of(error)}", _REMEDY) from None


def _typed(
    packs: Sequence[Sequence[tuple[int, Job]]], source: Schema, tenancy: Sequence[str], own: int
) -> Iterator[pa.RecordBatch]:
    for index, (input, values) in packs[own]:
        images = input.read()
        wanted = np.flatnonzero((images["op"].to_numpy() > 0) | (not source.key))
        rows = as_rows(images if len(wanted) == len(images) else images.take(wanted), source)
        route = [pa.repeat(value, len(rows)) for value in values[: len(tenancy)]]
        cells = [*route, *rows.columns, pa.array(wanted + (index << IMAGE_BITS))]
        yield from (
            pa.table(cells, [*tenancy, *rows.column_names, ROW]).combine_chunks().to_batches(BATCH_ROWS)
        )


def _keep(
    journal: Journal, folder: str, names: list[str], batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    gathered, size = [], 0
    for batch in filter(len, batches):
        gathered.append(batch.rename_columns(names))
        if (size := size + batch.nbytes) >= _FILE_BYTES:
            yield _kept(journal, folder, gathered)
            gathered, size = [], 0
    if gathered:
        yield _kept(journal, folder, gathered)


def _kept(journal: Journal, folder: str, batches: Sequence[pa.RecordBatch]) -> pa.RecordBatch:
    rows, body = pa.Table.from_batches(batches).combine_chunks(), new_file(folder)
    inputs = pc.fill_null(rows[ROW], -1).to_numpy() >> IMAGE_BITS
    if np.any(inputs[1:] < inputs[:-1]):
        order = np.argsort(inputs, kind="stable")
        rows, inputs = rows.take(order), inputs[order]
    found = zip(
        *(each.tolist() for each in np.unique(inputs, return_index=True, return_counts=True)), strict=True
    )
    blobs = [(index, body.add(rows.slice(start, count))) for index, start, count in found]
    journal.store.upload(body.file, body.take())
    return result(blobs)
