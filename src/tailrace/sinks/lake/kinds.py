"""The two lake sinks: where each keeps a table. A format's code is loaded only when it is used."""

from __future__ import annotations

from collections.abc import Sequence

from tailrace.model.errors import ConfigError
from tailrace.model.partitioning import NO_TERMS_IN_DELTA, beyond_delta
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.sinks.lake.options import folder_name
from tailrace.sinks.lake.sink import LakeSink
from tailrace.sinks.lake.table import Table


class DeltaSink(LakeSink):
    scheme = "delta"

    def __init__(self, spec: SinkSpec) -> None:
        super().__init__(spec)
        if cause := beyond_delta(spec.policy.transforms):
            raise ConfigError(f"Sink {spec.name}: {cause}", NO_TERMS_IN_DELTA)

    def _place(self, table: TableId) -> Table:
        from tailrace.sinks.lake.delta.version import DeltaTable

        return DeltaTable(self.locate(table))


class IcebergSink(LakeSink):
    scheme = "iceberg"

    def _place(self, table: TableId) -> Table:
        if self._options.catalog is None:
            from tailrace.sinks.lake.iceberg.folder import FolderTable

            return FolderTable(self.locate(table))
        from tailrace.sinks.lake.iceberg.catalog import CatalogTable

        name = folder_name(table.namespace), folder_name(table.name)
        location = super().locate(table) if self._options.root else None
        return CatalogTable(self._options.catalog, name, location, self._options.ssh)

    def locate(self, table: TableId) -> str:
        if self._options.catalog is None:
            return super().locate(table)
        return f"{folder_name(table.namespace)}.{folder_name(table.name)}"

    def check(self) -> Sequence[Finding]:
        if self._options.catalog is None:
            return super().check()
        from tailrace.sinks.lake.iceberg.catalog import check

        return [*super().check(), *check(self._options.catalog, self._options.ssh)]
