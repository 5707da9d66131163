"""Views and transforms run in sessions of their own, for they need other settings than sinks do."""

from __future__ import annotations

import re
import uuid
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager, suppress
from typing import Any

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql.types import StructType

from tailrace.model.errors import ConfigError
from tailrace.model.schema import Column
from tailrace.pipeline.frames import data_type
from tailrace.pipeline.jobs import Spark, Transform, as_text, rows_of
from tailrace.pipeline.kit import SETTING

_SETTINGS = {
    "spark.sql.execution.arrow.maxRecordsPerBatch": "65536",
    "spark.sql.execution.arrow.maxBytesPerBatch": "64m",  # not the small batches that freight needs
    # Spark takes whatever Python makes for tiny, and would send it through the driver.
    "spark.sql.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.autoBroadcastJoinThreshold": "-1",
    "spark.sql.adaptive.coalescePartitions.enabled": "false",
    "spark.sql.variable.substitute": "false",  # or ${env:NAME} in a string or a name would be replaced
}
_MEANINGS = ("spark.sql.session.timeZone", "spark.sql.ansi.enabled")
_OF_A_VALUE = re.compile(r"SQLSTATE: (?:2[012]|42|P0|0A|54)")


class Session:
    """Its shuffles have so many `partitions`, and its jobs that `label`."""

    def __init__(self, spark: Spark, partitions: int = 1, label: str = "views") -> None:
        self._spark, self.partitions, self._label = spark, partitions, label
        self.session = _cloned(spark)
        own = {"spark.sql.shuffle.partitions": str(partitions)}
        # Or inputs of one part each would be joined in one task, however many rows that gave.
        if partitions > 1:
            own["spark.sql.maxSinglePartitionBytes"] = "0"
        for name, value in (_SETTINGS | own).items():
            with suppress(PySparkException):  # a platform may forbid any of them
                self.session.conf.set(name, value)

    @property
    def meanings(self) -> list[str | None]:
        """The settings on which a query's result most depends."""
        return [self.session.conf.get(name) for name in _MEANINGS]

    def frame(
        self, count: int, make: Callable[[int], Iterable[pa.RecordBatch]], kind: StructType | str
    ) -> DataFrame:
        """With a partition for each number below `count`."""

        def each(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            for (index,) in rows_of(batches):
                yield from make(index)

        return self._through(self.session.range(0, count, 1, max(1, count)), each, kind)

    def mapped(self, frame: DataFrame, function: Transform, kind: StructType | str) -> DataFrame:
        """`function` knows the columns by place, for PySpark would parse their names."""
        return self._through(frame.toDF(*(f"c{i}" for i in range(len(frame.columns)))), function, kind)

    def _through(self, frame: DataFrame, function: Transform, kind: StructType | str) -> DataFrame:
        def explained(batches: Iterable[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
            with as_text():
                yield from function(batches)

        return frame.mapInArrow(self._spark.equipped(explained), kind)

    @contextmanager
    def running(
        self, query: Callable[[Sequence[str]], str], inputs: Sequence[DataFrame]
    ) -> Iterator[DataFrame]:
        """What `query` makes of names for `inputs`."""
        names = [f"tailrace_{uuid.uuid4().hex}" for _ in inputs]
        try:
            for name, frame in zip(names, inputs, strict=True):
                frame.createTempView(name)
            yield self.session.sql(query(names))
        finally:
            with suppress(Exception):  # the JVM may be dead
                for name in names:
                    self.session.catalog.dropTempView(name)

    def collect(self, results: DataFrame) -> list[Any]:
        if self._spark.kit:  # secrets may have changed since this session was made
            self.session.conf.set(SETTING, self._spark.session.conf.get(SETTING) or "")
        return self._spark.collect(self._label, results)


def is_of_a_value(error: BaseException | None) -> bool:
    """Whether a job that failed so would fail again on the same rows."""
    return bool(error and _OF_A_VALUE.search(str(error)))


def spelled(column: Column) -> str:
    """Its type in SQL, where a bare `timestamp` depends on a setting."""
    return re.sub(r"\btimestamp\b", "timestamp_ltz", data_type(column).simpleString())


def _cloned(spark: Spark) -> SparkSession:
    """With the functions that the caller has registered."""
    shared: Any = spark.session
    if not spark.connect:
        return SparkSession(shared.sparkContext, shared._jsparkSession.cloneSession())
    if not hasattr(type(shared), "cloneSession"):
        raise ConfigError(
            "Over Spark Connect, views and transforms need Spark 4.1 or later",
            "Upgrade, or use spark-submit.",
        )
    session: SparkSession = shared.cloneSession()
    return session
