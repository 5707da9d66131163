"""One version of a table, copied into the journal so that executors can read it without Spark."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import cached_property, partial
from typing import Any, overload

import pyarrow as pa

from tailrace.journal.store import Store
from tailrace.model.errors import TailraceError
from tailrace.model.runs import runs
from tailrace.model.schema import Schema
from tailrace.pipeline.catalog.names import quote
from tailrace.pipeline.catalog.staging import File, Staging
from tailrace.pipeline.catalog.statements import sql_type
from tailrace.pipeline.catalog.table import Table
from tailrace.pipeline.jobs import guarded_items, raise_any, result

_FILE_BYTES = 64 << 20

Reader = Callable[[], Iterator[pa.Table]]


class Readers(Sequence[Reader]):
    """Exports when it is first used."""

    def __init__(self, export: Callable[[], Sequence[Reader]]) -> None:
        self._export = export

    @cached_property
    def _readers(self) -> Sequence[Reader]:
        return self._export()

    def __len__(self) -> int:
        return len(self._readers)

    @overload
    def __getitem__(self, index: int) -> Reader: ...
    @overload
    def __getitem__(self, index: slice) -> Sequence[Reader]: ...
    def __getitem__(self, index: int | slice) -> Reader | Sequence[Reader]:
        return self._readers[index]


class _Folder:
    """Deleted once the driver holds no reader of it, or exits."""

    def __init__(self, staging: Staging) -> None:
        self.name = staging.new_export()
        weakref.finalize(self, _delete, staging.store, self.name)


@dataclass(frozen=True, slots=True)
class _Reader:
    store: Store
    file: File
    folder: _Folder | None = None

    def __call__(self) -> Iterator[pa.Table]:
        yield pa.Table.from_batches(self.file.read(self.store))

    def __reduce__(self) -> tuple[Any, ...]:
        return _Reader, (self.store, self.file)


def export(table: Table, version: int | None, schema: Schema, staging: Staging) -> Sequence[Reader]:
    session, folder = table.session, _Folder(staging)
    present = table.columns(table.at(version))
    # Someone may have dropped or retyped a column. That is a difference for `verify` to report.
    cells = (
        f"try_cast({quote(c.name) if c.name in present else 'NULL'} AS {sql_type(c.type)}) AS c{number}"
        for number, c in enumerate(schema.columns)
    )
    rows = session.spark.sql(f"SELECT {', '.join(cells)} FROM {table.at(version)}")
    save = session.cluster.equipped(partial(_save, staging.store, folder.name, schema))
    files = session.cluster.collect(f"export {table}", rows.mapInArrow(save, "result binary"))
    raise_any(files)
    return [_Reader(staging.store, file, folder) for file in files]


def _save(
    store: Store, folder: str, schema: Schema, batches: Iterable[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    target = pa.schema([(column.name, column.arrow) for column in schema.columns])

    def files() -> Iterator[File]:
        for run in runs(filter(len, batches), lambda batch: batch.nbytes, _FILE_BYTES):
            rows = pa.Table.from_batches(run).rename_columns(target.names).cast(target)
            yield File.write(store, folder, rows)

    return map(result, guarded_items(files))


def _delete(store: Store, folder: str) -> None:
    with suppress(TailraceError):  # it is swept a day later
        store.delete_folder(folder)
