"""Tailrace's side: `tailrace run`, with each batch as a transaction in MySQL.

The table's first rows are put straight into the journal. MySQL has only those that the batches change.
"""

from __future__ import annotations

import shutil
import sys
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from benchmarks.common.child import Child
from benchmarks.common.lakes import FORMATS
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import DATABASE, NAMES, TABLE, Orders, orders
from benchmarks.common.running import LakeRun
from benchmarks.merge.data import Data
from tailrace.capture.scribe import Scribe
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import TRANSACTIONS, Op, as_changes
from tailrace.model.schema import TableId


def merge(data: Data, folder: Path) -> Iterator[tuple[str, list[Usage]]]:
    """For each format, the times of its share of the batches: from the segment until it is in the lake."""
    share = len(data.batches) // len(FORMATS)
    with orders() as shop:
        _stage(shop, data)
        for turn, kind in enumerate(FORMATS):
            run = LakeRun(folder, kind, url=shop.url, tables=[TABLE], snapshot="never")
            if not turn:
                _fill_journal(run, data)
            usages = []
            with run:
                run.await_images(images := run.images())
                for number in range(turn * share, (turn + 1) * share):
                    with Meter(run.pid) as meter:
                        _commit(shop, number)
                        captured = run.await_images(images := images + len(data.batches[number]))
                    usages.append(replace(meter.usage, seconds=run.written_at() - captured))
            data.verify(run.name, kind, run.lake / DATABASE / TABLE, (turn + 1) * share)
            shutil.rmtree(run.lake)
            yield run.name, usages


def _stage(shop: Orders, data: Data) -> None:
    with shop.server.connect(DATABASE) as connection, connection.cursor() as cursor:
        cursor.execute("SET sql_log_bin = 0")
        cursor.execute(f"CREATE TABLE staged (batch INT, op INT, KEY (batch, op)) SELECT * FROM {TABLE}")
        for number, images in enumerate(data.batches):
            rows = [(number, *row.values()) for row in images.to_pylist()]
            cursor.executemany(f"INSERT INTO staged VALUES ({', '.join(['%s'] * len(rows[0]))})", rows)
        cursor.execute(f"INSERT INTO {TABLE} SELECT {', '.join(NAMES)} FROM staged WHERE op < 0")


def _commit(shop: Orders, number: int) -> None:
    join = f"staged STRAIGHT_JOIN {TABLE} o USING (id)"
    shop.run(
        "BEGIN",
        f"UPDATE {join} SET o.total = staged.total, o.status = staged.status WHERE {_of(number, Op.AFTER)}",
        f"DELETE o FROM {join} WHERE {_of(number, Op.DELETE)}",
        f"INSERT INTO {TABLE} SELECT {', '.join(NAMES)} FROM staged WHERE {_of(number, Op.INSERT)}",
        "COMMIT",
    )


def _of(number: int, op: Op) -> str:
    return f"batch = {number} AND op = {op:d}"


def _fill_journal(run: LakeRun, data: Data) -> None:
    command = [sys.executable, "-m", "tailrace", "capture", "--once", "-c", run.file]
    with Child("`tailrace capture`", command, run.file.with_name("capture.log")) as child:
        child.finish()
    scribe, table = Scribe(*Track.all(run.journal)), TableId(DATABASE, TABLE)
    schema = run.journal.schema(scribe.state.tables[table].schema)
    for rows in data.base():
        (batch,) = as_changes(rows, schema, Op.INSERT).combine_chunks().to_batches()
        changes = events.Changes(
            [events.Rows(table, schema, batch)], pa.RecordBatch.from_pylist([{}], TRANSACTIONS)
        )
        scribe.write(events.Step([changes], scribe.state.position))
