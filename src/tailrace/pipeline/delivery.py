"""The duty of feeding one sink: a streaming query whose every micro-batch is one plan."""

from __future__ import annotations

import json
import uuid
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import asdict

from pyspark.sql import DataFrame

from tailrace.journal import Journal
from tailrace.journal.duty import pause, serve
from tailrace.journal.lease import Lease
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import TailraceError
from tailrace.model.spec import SinkSpec
from tailrace.pipeline import parts
from tailrace.pipeline.guard import Destinations, audit
from tailrace.pipeline.jobs import Spark
from tailrace.pipeline.writing import PlanWriter


def deliver(
    spark: Spark, journal: Journal, tracks: Sequence[Track], spec: SinkSpec, stopped: Callable[[], bool]
) -> None:
    plans = Plans(journal, spec.name)
    serve(plans.lease, lambda lease: _Query(spark, journal, tracks, spec, lease).run(stopped), stopped)


class _Query:
    def __init__(
        self, spark: Spark, journal: Journal, tracks: Sequence[Track], spec: SinkSpec, lease: Lease
    ) -> None:
        self._spark = spark
        self._journal = journal
        self._tracks = tracks
        self._spec = spec
        self._lease = lease
        self._plans = Plans(journal, spec.name)
        self._destinations = Destinations(spec, tracks)
        self._error: TailraceError | None = None

    def run(self, stopped: Callable[[], bool]) -> None:
        audit(self._spark, self._plans, self._spec, self._tracks)
        names = [track.name for track in self._tracks]
        self._plans.due(names, self._spec.policy)  # so that what a new policy calls for is seen to be owed
        self._lease.announce_ready()
        options = {"sink": self._spec.name, "tracks": names, "parallelism": self._spark.parallelism}
        options["policy"] = asdict(self._spec.policy)
        checkpoints = f"spark/checkpoints/{self._spec.name}"
        self._journal.store.delete_folder(checkpoints)
        query = None
        try:
            query = (
                self._spark.session.readStream.format("tailrace")
                .schema(parts.ROWS)
                .options(journal=str(self._journal.store.root), _sink=json.dumps(options))
                .load()
                .writeStream.foreachBatch(self._write)
                .option(
                    "checkpointLocation", f"file:{self._journal.store.root}/{checkpoints}/{uuid.uuid4().hex}"
                )
                .trigger(processingTime=f"{round(1000 * self._spec.every)} milliseconds")
                .start()
            )
            while not stopped() and not self._lease.lost and query.isActive:
                pause(0.25, stopped)
            if error := query.exception():
                raise error
        except Exception as error:
            if not stopped():
                raise self._error or self._diagnose(names) from error
        finally:
            if query is not None:
                with suppress(Exception):  # the JVM may be dead
                    query.stop()

    def _write(self, changes: DataFrame, _: int) -> None:
        try:
            self._destinations.check()
            PlanWriter(self._spark, self._journal, self._spec).write(changes)
        except TailraceError as error:
            self._error = error
            raise
        self._lease.failing(None)

    def _diagnose(self, tracks: Sequence[str]) -> TailraceError:
        """Errors in Spark's planning process arrive as text, so plan here to get the real one."""
        failure = self._spark.failure(f"The streaming query of sink {self._spec.name} failed")
        parts.plan_parts(self._journal, self._plans.due(tracks, self._spec.policy))
        return failure
