"""Running Python functions as executor tasks, through the DataFrame API."""

from __future__ import annotations

import json
import logging
import pickle
import re
import traceback
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from functools import partial
from itertools import groupby
from typing import Any, TypeVar

import pyarrow as pa
from pyspark import TaskContext, cloudpickle
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from tailrace import buckets
from tailrace.capture.crew import Stopped
from tailrace.model.errors import ConfigError, Damaged, TailraceError, Unavailable
from tailrace.pipeline.kit import SETTING, Kit
from tailrace.reconcile.cluster import Mapper, Reducer, Task, pack

T = TypeVar("T")
Transform = Callable[[Iterable[pa.RecordBatch]], Iterable[pa.RecordBatch]]

_THREADS = 4
_KINDS: dict[str, type[TailraceError]] = {"config": ConfigError, "passing": Unavailable, "damaged": Damaged}
_SHUFFLED = pa.schema([("reducer", pa.int32()), ("order", pa.int64()), ("data", pa.binary())])


class Spark:
    """Implements `reconcile.cluster.Cluster`. Each thread's jobs share the slots fairly with others'."""

    def __init__(
        self, session: SparkSession, parallelism: int, kit: Kit | None = None, inherits: bool = True
    ) -> None:
        self.session = session
        self.parallelism = parallelism
        self.kit = kit
        self.inherits = inherits  # whether workers have our environment and our packages
        self.connect = ".connect." in type(session).__module__
        self._tag = f"tailrace-{uuid.uuid4().hex}"
        self._cancelled = False

    def cancel(self) -> None:
        """End the jobs that were started through this object, and refuse more."""
        self._cancelled = True
        with suppress(Exception):  # the JVM may be dead
            if self.connect:
                self.session.interruptTag(self._tag)
            else:
                self.session.sparkContext.cancelJobsWithTag(self._tag)

    def share(self, secrets: Mapping[str, str]) -> None:
        """For the jobs and queries that start from now on."""
        if self.kit:
            self.session.conf.set(SETTING, self.kit.seal(secrets, buckets.environment()))

    def equipped(self, function: Transform) -> Transform:
        """Every function that runs on an executor goes through this."""
        return partial(_equipped, self.kit, function) if self.kit else function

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
        results = self.collect(label, shuffled.mapInArrow(self.equipped(reduce), "result binary"))
        raise_any(results)
        return results

    def frame(
        self, makers: Sequence[Callable[[], Iterable[pa.RecordBatch]]], schema: StructType | str
    ) -> DataFrame:
        """A DataFrame with one partition from each function."""
        pickled = [cloudpickle.dumps(maker) for maker in makers]  # type: ignore[no-untyped-call]

        def make(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for (index,) in rows_of(batches):
                yield from pickle.loads(pickled[index])()

        return self.session.range(0, len(makers), 1, len(makers)).mapInArrow(self.equipped(make), schema)

    def collect(self, label: str, results: DataFrame) -> list[Any]:
        """Run a job whose rows come from `result`."""
        if self._cancelled:
            raise Stopped
        try:
            if self.connect:
                self.session.addTag(self._tag)
            else:
                context = self.session.sparkContext
                context.addJobTag(self._tag)
                context.setJobDescription(f"tailrace {label}")
                context.setLocalProperty("spark.scheduler.pool", label)
            return [pickle.loads(row[0]) for row in results.collect()]
        except Exception as error:
            if self._cancelled:
                raise Stopped from error
            raise from_text(error) or self.failure(f"The Spark job '{label}' failed") from error

    def failure(self, what: str) -> TailraceError:
        """The error for an exception from Spark that is being handled, which goes to the log."""
        logging.getLogger("pyspark").warning(what, exc_info=True)
        return death_of(self.session) or Unavailable(what, "See Spark's log.")


def death_of(session: SparkSession) -> TailraceError | None:
    try:
        session.conf.get("spark.master")
    except Exception:
        return TailraceError("Spark has stopped", "See Spark's log. Start again; nothing was lost.")
    return None


class Threads:
    """A `Runner` for tasks that only tell Spark what to do."""

    def map(self, label: str, tasks: Sequence[Task]) -> list[Any]:
        with ThreadPoolExecutor(_THREADS) as pool:
            return list(pool.map(lambda task: guarded(task.run), tasks))


@contextmanager
def as_text() -> Iterator[None]:
    """For errors that cannot travel as values: Spark passes on only the text of an exception."""
    try:
        yield
    except TailraceError as error:
        kind = next((name for name, kind in _KINDS.items() if isinstance(error, kind)), "")
        fields = json.dumps([kind, error.cause, error.remedy]).encode().hex()
        raise RuntimeError(f"tailrace-error:{fields}: {error}") from None


def from_text(error: BaseException) -> TailraceError | None:
    if (found := re.search(r"tailrace-error:((?:[0-9a-f]{2})+):", str(error))) is None:
        return None
    kind, cause, remedy = json.loads(bytes.fromhex(found[1]))
    return _KINDS.get(kind, TailraceError)(cause, remedy)


def _equipped(kit: Kit, function: Transform, batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    assert context is not None
    with as_text():
        kit.unpack(context.getLocalProperty(SETTING) or "")
    yield from function(batches)


def guarded(function: Callable[..., T], *arguments: Any) -> T | TailraceError:
    """Errors travel to the driver as values, so that they arrive whole and without a Java stack trace."""
    try:
        return function(*arguments)
    except TailraceError as error:
        return error
    except Stopped:
        raise
    except Exception as error:
        traceback.print_exc()
        return TailraceError(
            f"A task failed unexpectedly with {type(error).__name__}: {error}",
            "Please report this, with Spark's log.",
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
