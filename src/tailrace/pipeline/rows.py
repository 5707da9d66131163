"""One table's content at a time, for people's own batch queries."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from datetime import datetime
from typing import Any

from pyspark.sql.datasource import DataSourceReader, InputPartition
from pyspark.sql.types import StructType

from tailrace.journal import moments
from tailrace.journal.content import Content
from tailrace.journal.moments import Moment
from tailrace.model.errors import TailraceError
from tailrace.pipeline.frames import spark_type
from tailrace.pipeline.request import Request

BATCH_ROWS = 65_536


class RowReader(DataSourceReader):
    """The point is fixed when the DataFrame is made, so that all its actions see the same rows."""

    def __init__(self, request: Request) -> None:
        track, table, when = request.track, request.state.table, request.as_of
        if isinstance(when, datetime):
            moment = moments.at_time(track, table, when)
            _check(moment, f"{table} has no content at {when.isoformat()}", "Give another time.")
        else:
            moment = moments.latest(track, table)
            _check(moment, f"{table} has no content now", "See 'tailrace status', or give asOf a time.")
        self._schema = track.journal.schema(moment.schema)
        self._content = Content(track, table, self._schema, moment.point)

    def spark_schema(self) -> StructType:
        return spark_type(self._schema)

    def partitions(self) -> Sequence[InputPartition]:
        return [InputPartition(index) for index in range(max(1, self._content.parts))]

    def read(self, partition: InputPartition) -> Iterator[Any]:
        if self._content.parts:
            yield from self._content.rows(partition.value).to_batches(BATCH_ROWS)


def _check(moment: Moment, subject: str, remedy: str) -> None:
    state = moment.state
    if not moment.schema:
        cause = "that is before its first snapshot, which 'tailrace run' takes"
    elif state and state.status == "gone":
        cause = f"it is not followed, as {state.cause}"
    elif state and state.status in ("snapshot", "repair"):
        cause = f"it is held, as {state.cause}"
    elif moment.lacking:
        cause = "it is paused or held, and lacks changes"
    else:
        return
    raise TailraceError(f"{subject}: {cause}", remedy)
