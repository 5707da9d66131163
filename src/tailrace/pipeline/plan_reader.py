"""A sink's plans as a stream."""

from __future__ import annotations

import json
import time
import uuid
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import lru_cache
from typing import Any

from pyspark.sql import DataFrame
from pyspark.sql.datasource import DataSource, DataSourceStreamReader, InputPartition
from pyspark.sql.types import StructType

from tailrace.journal import Journal, codec
from tailrace.journal.plans import Plans
from tailrace.journal.store import open_store
from tailrace.model.policy import Policy
from tailrace.model.stream import StreamSink
from tailrace.model.style import Style
from tailrace.outlets.sending import takes
from tailrace.pipeline import freight, parts, streaming
from tailrace.pipeline.batches import plan_parts
from tailrace.pipeline.jobs import Spark, as_text
from tailrace.pipeline.kit import SETTING, Kit
from tailrace.reconcile.cluster import pack


@dataclass(frozen=True, slots=True)
class _Options:
    journal: str
    sink: str
    parallelism: int
    policy: Policy
    sealed: str = ""
    style: Style | None = None  # of a sink of messages
    at_driver: bool = False


def plan_stream(
    spark: Spark, journal: Journal, sink: str, policy: Policy, stream: StreamSink | None = None
) -> DataFrame:
    source, sealed, kit = "tailrace", "", spark.kit
    # The installed data source can know neither the key, nor of a package that came with the job.
    if kit and not spark.inherits:
        source, sealed = f"tailrace_{uuid.uuid4().hex[:8]}", spark.session.conf.get(SETTING) or ""

        class Equipped(DataSource):
            @classmethod
            def name(cls) -> str:
                return source

            def streamReader(self, schema: StructType) -> DataSourceStreamReader:
                return PlanReader(self.options["_sink"], kit)

        spark.session.dataSource.register(Equipped)
    options = _Options(str(journal.store.root), sink, spark.parallelism, policy, sealed)
    if stream:
        options = replace(options, style=stream.style, at_driver=stream.at_driver)
    reader = spark.session.readStream.format(source).schema(freight.ROWS)
    return reader.option("_sink", codec.dump(options).decode()).load()


class PlanReader(DataSourceStreamReader):
    """An offset is a plan's number. Plans live in the journal, so Spark's checkpoint is never needed."""

    def __init__(self, options: str, kit: Kit | None = None) -> None:
        self._options = codec.parse(
            _Options, options.encode(), open_store(json.loads(options)["journal"]), ""
        )
        self._kit = kit
        self._last = -1
        with as_text():
            self._unpack()
            self._journal = Journal.open(self._options.journal)

    def initialOffset(self) -> dict[str, int]:
        with as_text():
            plan, done = _plans(self).last()
        return {"plan": plan.number if done else plan.number - 1}

    def latestOffset(self) -> dict[str, int]:
        with as_text():
            number = _plans(self).due(self._options.policy).number
        if number == self._last and self._journal.store.remote:  # each look costs requests
            time.sleep(2 * self._journal.store.tick)
        self._last = number
        return {"plan": number}

    def partitions(self, start: dict[str, int], end: dict[str, int]) -> Sequence[InputPartition]:
        with as_text():  # any plan before the last was finished by a rival
            packs = _packs(self, end["plan"]) if end != start else []
        return [InputPartition(of_task) for of_task in packs or [[]]]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        with as_text():
            self._unpack()
        if self._options.style and partition.value:
            return streaming.to_rows(self._journal, self._options.sink, self._options.style, partition.value)
        return parts.to_rows(self._journal, partition.value)

    def plans(self) -> Plans:
        self._unpack()
        style = self._options.style
        return Plans(self._journal, self._options.sink, takes(style) if style else "tables", style)

    def packs(self, number: int) -> Sequence[object]:
        options = self._options
        if options.style:
            return streaming.slices(self._journal, options.sink, options.style, number, options.at_driver)
        plan = _plans(self).get(number)
        found = plan_parts(self._journal, plan) if plan else []
        if not found:  # no task will report it
            _plans(self).finish(number)
        return pack(found, lambda part: part.size, self._options.parallelism)

    def _unpack(self) -> None:
        if self._kit:
            self._kit.unpack(self._options.sealed)


# Kept outside the reader, which is pickled for each task.
_plans = lru_cache(maxsize=1)(PlanReader.plans)
_packs = lru_cache(maxsize=1)(PlanReader.packs)  # Spark asks more than once
