"""The `tailrace` data source: one table's changes as typed rows, or a sink's plans.

Spark finds data sources in modules named `pyspark_*`, so it needs no registration. Every session then
imports this module, which is why it loads the rest only when used.
"""

from __future__ import annotations

from functools import cached_property
from typing import TYPE_CHECKING

from pyspark.sql.datasource import DataSource, DataSourceStreamReader
from pyspark.sql.types import StructType

from tailrace.model.errors import ConfigError

if TYPE_CHECKING:
    from tailrace.pipeline.typed import ChangeReader


class DefaultSource(DataSource):
    @classmethod
    def name(cls) -> str:
        return "tailrace"

    def schema(self) -> StructType:
        return self._changes.spark_schema()

    def streamReader(self, schema: StructType) -> DataSourceStreamReader:
        if "_sink" not in self.options:  # which only `plan_stream` gives, along with a schema
            return self._changes
        from tailrace.pipeline.plan_reader import PlanReader

        return PlanReader(self.options["_sink"])

    @cached_property
    def _changes(self) -> ChangeReader:
        """Kept, so that the reader has the schema that the query was planned with."""
        from tailrace.pipeline.typed import ChangeReader

        if "table" not in self.options:
            raise ConfigError("No table is named", 'Add .option("table", "database.table").')
        return ChangeReader.of(self.options.get("journal", ".tailrace"), self.options["table"])
