"""A sink's plans as a stream."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from functools import lru_cache
from typing import Any

from pyspark.sql.datasource import DataSourceStreamReader, InputPartition

from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.model.policy import Policy
from tailrace.pipeline import parts
from tailrace.reconcile.cluster import pack


class PlanReader(DataSourceStreamReader):
    """An offset is a plan's number. Plans live in the journal, so Spark's checkpoint is never needed."""

    def __init__(
        self, journal: str, sink: str, tracks: Sequence[str], parallelism: int, policy: dict[str, Any]
    ) -> None:
        self._journal = Journal.open(journal)
        self._plans = Plans(self._journal, sink)
        self._tracks = tracks
        self._policy = Policy(**policy)
        self._parallelism = parallelism

    def initialOffset(self) -> dict[str, int]:
        plan, done = self._plans.last()
        return {"plan": plan.number if done else plan.number - 1}

    def latestOffset(self) -> dict[str, int]:
        return {"plan": self._plans.due(self._tracks, self._policy).number}

    def partitions(self, start: dict[str, int], end: dict[str, int]) -> Sequence[InputPartition]:
        # Any plan before the last was finished by a rival.
        packs = _packs(self, end["plan"]) if end != start else []
        return [InputPartition(of_task) for of_task in packs or [[]]]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        return parts.to_rows(self._journal, partition.value)

    def packs(self, number: int) -> list[list[parts.Part]]:
        plan = self._plans.get(number)
        found = parts.plan_parts(self._journal, plan) if plan else []
        if not found:  # no task will report it
            self._plans.finish(number)
        return pack(found, lambda part: part.size, self._parallelism)


_packs = lru_cache(maxsize=1)(PlanReader.packs)  # Spark asks more than once
