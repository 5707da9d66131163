"""Rows on their way to or from a catalog, as Arrow files in the journal. The JVM never opens them."""

from __future__ import annotations

import re
import time
import uuid
import zlib
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.journal.store import Store
from tailrace.model.errors import Unavailable
from tailrace.model.fold import last_per_key, net_copies
from tailrace.model.schema import Schema
from tailrace.model.sink import TableBatch
from tailrace.pipeline.catalog.names import digest

_BATCH_ROWS = 16384
_ABANDONED_AFTER = 24 * 3600


@dataclass(frozen=True, slots=True)
class File:
    name: str
    crc: int

    @classmethod
    def write(cls, store: Store, folder: str, rows: pa.Table) -> File:
        out = pa.BufferOutputStream()
        with pa.ipc.new_stream(out, rows.schema, options=pa.ipc.IpcWriteOptions(compression="lz4")) as writer:
            writer.write_table(rows, _BATCH_ROWS)
        data = memoryview(out.getvalue())
        name = f"{folder}/{uuid.uuid4().hex}.arrows"
        try:
            store.create(name, [data])
        except FileNotFoundError:
            raise Unavailable(f"Another writer has just cleared {folder} in the journal") from None
        return cls(name, zlib.crc32(data))

    def read(self, store: Store) -> Iterator[pa.RecordBatch]:
        try:
            data = store.read(self.name)
        except FileNotFoundError:
            data = None
        if data is None or zlib.crc32(data) != self.crc:
            raise Unavailable(f"The journal's temporary file {self.name} is gone or damaged", "Try again.")
        yield from pa.ipc.open_stream(data)


@dataclass(frozen=True, slots=True)
class Part:
    """A part's net effect: the table's columns as c0, c1 and so on, and `gone` for a row to remove.

    With a key, each key is there once. Without one, a row is there once for each copy to add or remove.
    """

    file: File
    only_adds: bool  # whether it leaves alone all rows of the table and of earlier parts

    def numbered(self, store: Store, number: int) -> Iterator[pa.RecordBatch]:
        for rows in self.file.read(store):
            yield rows.append_column("part", pa.repeat(pa.scalar(number, pa.int32()), len(rows)))


class Staging:
    def __init__(self, store: Store, sink: str) -> None:
        self.store = store
        self._root = f"sinks/{sink}/staged"

    def stage(self, batch: TableBatch, changes: Iterable[pa.Table], distinct: bool) -> Part | None:
        if not (tables := [table for table in changes if len(table)]):
            return None
        schema, images = batch.schema, pa.concat_tables(tables)
        images, gone = (images, np.zeros(len(images), np.bool_)) if distinct else _net(images, schema)
        if not len(images):
            return None
        columns = {f"c{number}": images[column.field] for number, column in enumerate(schema.columns)}
        file = File.write(self.store, self._folder(batch), pa.table({**columns, "gone": gone}))
        return Part(file, distinct or not (schema.key or pc.any(gone).as_py()))

    def discard(self, parts: Iterable[Part]) -> None:
        for part in parts:
            self.store.delete(part.file.name)

    def finish(self, batch: TableBatch) -> None:
        """Remove what any attempt staged for this batch, which the table has, or for an earlier plan."""
        self.store.delete_folder(self._folder(batch))
        self._sweep(batch.plan)

    def new_export(self) -> str:
        self._sweep(0)
        return f"{self._root}/export-{int(time.time())}-{uuid.uuid4().hex}"

    def _sweep(self, plan: int) -> None:
        for name in self.store.names(self._root):
            if found := re.match(r"(plan|export)-(\d+)", name):
                needed_from = plan if found[1] == "plan" else time.time() - _ABANDONED_AFTER
                if int(found[2]) < needed_from:
                    self.store.delete_folder(f"{self._root}/{name}")

    def _folder(self, batch: TableBatch) -> str:
        return f"{self._root}/plan-{batch.plan}/{digest(batch.table.namespace, batch.table.name)}"


def _net(images: pa.Table, schema: Schema) -> tuple[pa.Table, pa.Array]:
    if schema.key:
        last = last_per_key(images, schema)
        return last, pc.less(last["op"], 0)
    rows, signs = net_copies(images, schema)
    return rows, pa.array(signs < 0)
