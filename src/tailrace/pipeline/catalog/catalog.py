"""One of the session's catalogs, as the driver uses it."""

from __future__ import annotations

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import cached_property, partial

from tailrace.journal import Journal
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.partitioning import NO_TERMS_IN_DELTA, beyond_delta
from tailrace.model.schema import Schema, TableId
from tailrace.model.sink import Copy, TableBatch
from tailrace.model.source import Finding
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.catalog.commit import Commit
from tailrace.pipeline.catalog.delta import DeltaTable
from tailrace.pipeline.catalog.export import Reader, Readers, export
from tailrace.pipeline.catalog.failures import explained, reason, unless_unmade
from tailrace.pipeline.catalog.iceberg import IcebergTable
from tailrace.pipeline.catalog.names import quote, table_name
from tailrace.pipeline.catalog.options import Options
from tailrace.pipeline.catalog.sessions import borrow, catalog_class
from tailrace.pipeline.catalog.staging import Part, Staging
from tailrace.pipeline.catalog.table import Table
from tailrace.pipeline.jobs import Spark

_TABLES: dict[str, type[Table]] = {"delta": DeltaTable, "iceberg": IcebergTable}
_FORMAT_BY_WORD = {"iceberg": "iceberg", "delta": "delta", "unitycatalog": "delta"}
_EXTENSIONS = {
    "org.apache.spark.sql.delta.": "io.delta.sql.DeltaSparkSessionExtension",
    "org.apache.iceberg.": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
}


class Catalog:
    def __init__(self, cluster: Spark, spec: SinkSpec, options: Options) -> None:
        self._cluster = cluster
        self._spec = spec
        self._name = options.catalog
        self._chosen_format = options.table_format

    def check(self) -> Sequence[Finding]:
        session = self._cluster.session
        with explained(self._cluster, f"Cannot use the catalog {self._name}"):
            try:
                table_format = self._find_format()
            except ConfigError as error:
                return [Finding(error.cause, error.remedy)]
            if table_format == "delta" and (cause := beyond_delta(self._spec.policy.transforms)):
                return [Finding(cause, NO_TERMS_IN_DELTA)]
            implementation = catalog_class(session, self._name)
            loaded = session.conf.get("spark.sql.extensions", None) or ""
            return [
                Finding(
                    f"The catalog {self._name} needs an SQL extension that Spark was started without",
                    f"Add {extension} to spark.sql.extensions.",
                )
                for package, extension in _EXTENSIONS.items()
                if implementation.startswith(package) and extension not in loaded
            ] or self._reach()

    def commit(self, journal: Journal, batch: TableBatch, parts: Sequence[Part]) -> None:
        with self._open(batch.table, "write") as table:
            Commit(table, journal, batch, parts).run()

    def copy(self, journal: Journal, staging: Staging, name: TableId) -> Copy | None:
        with self._open(name, "read") as table:
            state = table.state()
        if state is None or state.mark is None:
            return None
        schema = journal.schema(state.mark.schema)
        mislaid = False
        with suppress(TailraceError):  # writing it again would not help
            mislaid = not state.was_made_with(
                table.partitioning(self._spec.policy.partitioning(name), schema)
            )
        readers = Readers(partial(self._export, staging, name, state.version, schema))
        return Copy(schema, state.mark.end, readers, mislaid)

    def _export(
        self, staging: Staging, name: TableId, version: int | None, schema: Schema
    ) -> Sequence[Reader]:
        with self._open(name, "read") as table:
            return export(table, version, schema, staging)

    @contextmanager
    def _open(self, table: TableId, verb: str) -> Iterator[Table]:
        what = f"Cannot {verb} {'.'.join((self._name, *table_name(table)))}"
        with explained(self._cluster, what), borrow(self._cluster, self._name) as session:
            yield _TABLES[self._format](session, self._name, self._spec, table)

    def _reach(self) -> Sequence[Finding]:
        """Loads the catalog's class and asks its server."""
        try:
            with unless_unmade():
                self._cluster.session.sql(f"SHOW NAMESPACES IN {quote(self._name)}").limit(1).collect()
        except Exception as error:
            fix = f"Check that Spark has its jars, and the settings spark.sql.catalog.{self._name}.*."
            return [Finding(f"Cannot use the catalog {self._name}: {reason(error)}", fix)]
        return []

    @cached_property
    def _format(self) -> str:
        return self._find_format()

    def _find_format(self) -> str:
        session, name = self._cluster.session, self._name
        implementation = catalog_class(session, name)
        # A platform's own catalogs have no setting. Spark would take an unknown name for a database.
        if not implementation and name not in (
            known := [row[0] for row in session.sql("SHOW CATALOGS").collect()]
        ):
            configured = re.findall(r"^spark\.sql\.catalog\.([^.\n]+)$", "\n".join(session.conf.getAll), re.M)
            raise ConfigError(
                f"Spark has no catalog {name!r}",
                f"Set spark.sql.catalog.{name}, or use one of: {', '.join(sorted({*known, *configured}))}.",
            )
        inferred = next((f for word, f in _FORMAT_BY_WORD.items() if word in implementation.lower()), None)
        if table_format := self._chosen_format or inferred:
            return table_format
        raise ConfigError(
            f"The catalog {name} is neither Delta nor Iceberg, as far as spark.sql.catalog.{name} tells",
            "Set that to Delta's or Iceberg's class, or give the sink table_format: delta or iceberg.",
        )
