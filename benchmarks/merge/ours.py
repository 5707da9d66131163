"""Tailrace's side: batches go into the journal as capture puts them, and the streaming query takes them."""

from __future__ import annotations

import sys
import time
from dataclasses import replace
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq

from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.merge.data import SCHEMA, Data
from tailrace.capture.scribe import Scribe
from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import TRANSACTIONS, Op, as_changes
from tailrace.model.schema import TableId

NAMES = {"delta": "Tailrace on Spark, Delta", "iceberg": "Tailrace on Spark, Iceberg"}

_TABLE = TableId("shop", "orders")
_SEGMENT_ROWS = 125_000  # about what capture gathers
_PATIENCE = 1800.0


def merge(kind: str, data: Data, folder: Path) -> tuple[Path, list[Usage]]:
    """The table's folder, and for each batch the time from its segment's commit until its plan is done."""
    track = Track(Journal.open(folder / "journal", create=True), "main")
    scribe = Scribe(track)
    scribe.write(events.Step([events.Found(_TABLE, SCHEMA, empty=True)], {}))
    for rows in pq.ParquetFile(data.base).iter_batches(_SEGMENT_ROWS):
        scribe.write(_step(as_changes(pa.table(rows), SCHEMA, Op.INSERT)))
    command = [
        sys.executable,
        "-m",
        "benchmarks.common.deliverer",
        folder / "journal",
        f"{kind}:{folder}/lake",
    ]
    usages = []
    with Child(NAMES[kind], command, folder / "run.log") as child:
        _await_written(child, track)
        for path in data.batches:
            images = pq.read_table(path)
            step = _step(as_changes(images.drop_columns("op"), SCHEMA).set_column(0, "op", images["op"]))
            with Meter(child.pid) as meter:
                scribe.write(step)
                _await_written(child, track)
                seconds = time.time() - scribe.state.time
            usages.append(replace(meter.usage, seconds=seconds))
    return folder / "lake" / _TABLE.namespace / _TABLE.name, usages


def _step(changes: pa.Table) -> events.Step:
    rows = [events.Rows(_TABLE, SCHEMA, batch) for batch in changes.combine_chunks().to_batches()]
    return events.Step([events.Changes(rows, pa.RecordBatch.from_pylist([{}], TRANSACTIONS))], {})


def _await_written(child: Child, track: Track) -> None:
    plans, head = Plans(track.journal, "lake"), track.head()
    deadline = time.monotonic() + _PATIENCE
    while plans.written().get(track.name, 0) < head:
        child.heard("nothing", 0.01)  # raises if it has died
        if time.monotonic() > deadline:
            raise child.failure(f"had not written the batch after {_PATIENCE:g} seconds")
