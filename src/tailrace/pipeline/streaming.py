"""A plan on its way to a sink of messages. One task writes it all, since its order spans tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from functools import partial
from itertools import chain, islice
from typing import Any

import pyarrow as pa
from pyspark.sql import DataFrame

from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.model.spec import SinkSpec
from tailrace.model.style import Style
from tailrace.outlets.sending import Sending
from tailrace.pipeline import freight
from tailrace.pipeline.jobs import Spark, guarded, guarded_items, raise_any, result
from tailrace.plugins import open_stream

_DRIVER_BYTES = 64 << 20  # the driver takes a whole partition at a time

Slice = tuple[int, int, int | None]  # a plan, and a range of its reads


def slices(journal: Journal, sink: str, style: Style, number: int, at_driver: bool) -> list[Slice]:
    starts, size = [0], 0
    if at_driver and (sending := _sending(journal, sink, style, number)):
        for index, read in enumerate(sending.course.reads(sending.start)):
            if size >= _DRIVER_BYTES:
                starts, size = [*starts, index], 0
            size += read.size
    return [(number, start, stop) for start, stop in zip(starts, [*starts[1:], None], strict=True)]


def to_rows(journal: Journal, sink: str, style: Style, part: Slice) -> Iterator[pa.RecordBatch]:
    number, start, stop = part

    def items() -> Iterator[Any]:
        if sending := _sending(journal, sink, style, number):
            for read in islice(sending.course.reads(sending.start), start, stop):
                yield from read.items()

    return freight.to_rows(chain([number] * (not start), guarded_items(items)))


def write(spark: Spark, journal: Journal, spec: SinkSpec, changes: DataFrame) -> None:
    if open_stream(spec).at_driver:
        _send(journal, spec, freight.from_bytes(data for (data,) in changes.toLocalIterator()))
    else:
        sent = changes.mapInArrow(spark.equipped(partial(_send_there, journal, spec)), "result binary")
        raise_any(spark.collect(f"write {spec.name}", sent))


def _sending(journal: Journal, sink: str, style: Style, number: int) -> Sending | None:
    plan = Plans(journal, sink).get(number)  # it is gone if a rival has long since written it
    return Sending(journal, sink, style, plan) if plan else None


def _send_there(
    journal: Journal, spec: SinkSpec, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    yield result(guarded(_send, journal, spec, freight.from_rows(batches)))


def _send(journal: Journal, spec: SinkSpec, items: Iterator[Any]) -> None:
    """The first item is the plan's number."""

    def checked() -> Iterator[Any]:
        for item in items:
            raise_any([item])
            yield item

    sink, number = open_stream(spec), next(items, None)
    if number is not None and (sending := _sending(journal, spec.name, sink.style, number)):
        sending.write(sink, checked())
