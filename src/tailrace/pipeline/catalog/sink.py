"""Executors stage each part in the journal. The driver then has Spark write a table's parts in one commit."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from functools import cached_property
from typing import TYPE_CHECKING, Any

import pyarrow as pa

from tailrace.journal import Journal
from tailrace.model.errors import TailraceError
from tailrace.model.schema import Schema, TableId
from tailrace.model.sink import Copy, Staged, TableBatch
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.catalog.names import check_columns, table_name
from tailrace.pipeline.catalog.options import Options
from tailrace.pipeline.catalog.staging import Part, Staging

if TYPE_CHECKING:
    from tailrace.pipeline.catalog.catalog import Catalog
    from tailrace.pipeline.jobs import Spark


class CatalogSink:
    atomic = False

    def __init__(self, spec: SinkSpec) -> None:
        self._spec = spec
        self._options = Options.of(spec)
        self._attached: Catalog | None = None

    def attach(self, cluster: Spark) -> None:
        from tailrace.pipeline.catalog.catalog import Catalog  # here, as it imports PySpark

        self._attached = Catalog(cluster, self._spec, self._options)

    def check(self) -> Sequence[Finding]:
        return self._attached.check() if self._attached else []

    def locate(self, table: TableId) -> str:
        return ".".join((self._options.catalog, *table_name(table)))

    def stage(self, batch: TableBatch, changes: Iterable[pa.Table], distinct: bool) -> Part | None:
        check_columns(batch.table, batch.schema)
        return self._staging.stage(batch, changes, distinct)

    def divide(self, staged: Staged) -> Sequence[Callable[[], Any]]:
        return ()

    def commit(self, staged: Sequence[Staged]) -> None:
        for each in staged:
            parts = [part for part in each.parts if part]
            try:
                self._catalog.commit(self._journal, each.batch, parts)
            except TailraceError:
                self._staging.discard(parts)  # the next attempt stages its own
                raise
            self._staging.finish(each.batch)

    def copy(self, table: TableId) -> Copy | None:
        return self._catalog.copy(self._journal, self._staging, table)

    def as_stored(self, rows: pa.Table, schema: Schema) -> pa.Table:
        return rows

    @property
    def _catalog(self) -> Catalog:
        if self._attached is None:
            raise TailraceError(
                f"The sink {self._spec.name!r} is reached through Spark, and there is no session",
                "Use a command that starts Spark, such as run or verify.",
            )
        return self._attached

    @cached_property
    def _journal(self) -> Journal:
        return Journal.open(self._spec.journal)

    @cached_property
    def _staging(self) -> Staging:
        return Staging(self._journal.store, self._spec.name)
