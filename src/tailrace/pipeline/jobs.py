"""Running Python functions as executor tasks, through the DataFrame API."""

from __future__ import annotations

import logging
import pickle
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import cloudpickle
from pyspark.sql import DataFrame, SparkSession

from tailrace.capture.crew import Stopped
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.reconcile.cluster import Mapper, Reducer, Task, pack

T = TypeVar("T")

_SHUFFLED = pa.schema([("reducer", pa.int32()), ("order", pa.int64()), ("data", pa.binary())])


class Spark:
    """Implements `reconcile.cluster.Cluster`. Each thread's jobs share the slots fairly with others'."""

    def __init__(self, session: SparkSession, parallelism: int) -> None:
        self.session = session
        self.parallelism = parallelism
        self._tag = f"tailrace-{uuid.uuid4().hex}"
        self._cancelled = False

    def cancel(self) -> None:
        """End the jobs that were started through this object, and refuse more."""
        self._cancelled = True
        with suppress(Exception):  # the JVM may be dead
            self.session.sparkContext.cancelJobsWithTag(self._tag)

    def equipped(self, function: T) -> T:
        return function

    def map(self, label: str, tasks: Sequence[Task]) -> list[Any]:
        if not tasks:
            return []
        packs = pack(list(enumerate(tasks)), lambda item: item[1].size, self.parallelism)
        frame = self.frame([partial(_run_all, tasks) for tasks in packs], "result binary")
        results = dict(self.collect(label, frame))
        return [results[index] for index in range(len(tasks))]

    def shuffle(self, label: str, mappers: Sequence[Mapper], reducers: Sequence[Reducer[T]]) -> list[T]:
        def reduce(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for reducer, rows in groupby(rows_of(batches), lambda row: row[0]):
                data = [(order, value) for _, order, value in rows]
                yield result(pickle.loads(data[0][1]) if reducer < 0 else guarded(reducers[reducer], data))

        frame = self.frame([partial(_scatter, m) for m in mappers], "reducer int, order long, data binary")
        shuffled = frame.repartition(len(reducers), "reducer").sortWithinPartitions("reducer", "order")
        results = self.collect(label, shuffled.mapInArrow(reduce, "result binary"))
        raise_any(results)
        return results

    def frame(self, makers: Sequence[Callable[[], Iterable[pa.RecordBatch]]], schema: str) -> DataFrame:
        """A DataFrame with one partition from each function."""
        pickled = [cloudpickle.dumps(maker) for maker in makers]  # type: ignore[no-untyped-call]

        def make(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for (index,) in rows_of(batches):
                yield from pickle.loads(pickled[index])()

        return self.session.range(0, len(makers), 1, len(makers)).mapInArrow(make, schema)

    def collect(self, label: str, results: DataFrame) -> list[Any]:
        """Run a job whose rows come from `result`."""
        if self._cancelled:
            raise Stopped
        try:
            context = self.session.sparkContext
            context.addJobTag(self._tag)
            context.setJobDescription(f"tailrace {label}")
            context.setLocalProperty("spark.scheduler.pool", label)
            return [pickle.loads(row[0]) for row in results.collect()]
        except Exception as error:
            raise Stopped() if self._cancelled else self.failure(f"The Spark job '{label}' failed") from error

    def failure(self, what: str) -> TailraceError:
        """The error for an exception from Spark that is being handled, which goes to the log."""
        logging.getLogger("pyspark").warning(what, exc_info=True)
        remedy = "See spark/spark.log in the journal."
        try:
            self.session.conf.get("spark.master")
        except Exception:
            return TailraceError("Spark has stopped", f"{remedy} Start again; nothing was lost.")
        return Unavailable(what, remedy)


def guarded(function: Callable[..., T], *arguments: Any) -> T | TailraceError:
    """Errors travel to the driver as values, so that they arrive whole and without a Java stack trace."""
    try:
        return function(*arguments)
    except TailraceError as error:
        return error
    except Exception as error:
        traceback.print_exc()
        return TailraceError(
            f"A task failed unexpectedly with {type(error).__name__}: {error}",
            "Please report this, with spark/spark.log from the journal.",
        )


def guarded_items(function: Callable[[], Iterable[T]]) -> Iterator[T | TailraceError]:
    """The items of `function()`, ending with its error if it raises one."""

    def items() -> Iterator[T]:
        yield from function()

    remaining = items()
    while (item := guarded(next, remaining, None)) is not None:
        yield item


def raise_any(values: Iterable[object]) -> None:
    for value in values:
        if isinstance(value, TailraceError):
            raise value


def result(value: object) -> pa.RecordBatch:
    pickled = cloudpickle.dumps(value)  # type: ignore[no-untyped-call]
    return pa.record_batch({"result": pa.array([pickled], pa.binary())})


def rows_of(batches: Iterable[pa.RecordBatch]) -> Iterator[tuple[Any, ...]]:
    for batch in batches:
        yield from zip(*(column.to_pylist() for column in batch.columns), strict=True)


def _run_all(tasks: Sequence[tuple[int, Task]]) -> Iterator[pa.RecordBatch]:
    return (result((index, guarded(task.run))) for index, task in tasks)


def _scatter(mapper: Mapper) -> Iterator[pa.RecordBatch]:
    for row in guarded_items(mapper):
        values = (-1, 0, pickle.dumps(row)) if isinstance(row, TailraceError) else row
        yield pa.record_batch([[value] for value in values], schema=_SHUFFLED)
