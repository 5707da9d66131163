"""A table in a catalog: whose it is, what it holds, and the fenced writes that each format provides."""

from __future__ import annotations

import json
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from dataclasses import asdict, dataclass
from typing import ClassVar

from pyspark.errors import AnalysisException

from tailrace.model.errors import TailraceError
from tailrace.model.partitioning import columns_of
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import SinkSpec
from tailrace.model.transforms import Term
from tailrace.pipeline.catalog import statements
from tailrace.pipeline.catalog.failures import unless_unmade
from tailrace.pipeline.catalog.names import digest, quote, table_name
from tailrace.pipeline.catalog.sessions import Session

OWNER = "tailrace.owner"
PARTITIONING = "tailrace.partitioning"  # a digest of the clause that we made the table with

Statement = Callable[[str], str]  # from the name to write to


@dataclass(frozen=True, slots=True)
class Mark:
    """What a commit of ours says of itself."""

    owner: str
    plan: int
    end: int
    schema: str  # its id in the journal. Iceberg repeats every mark in each metadata file
    base: int | None  # the version that it meant to change; None if it replaced all rows

    def text(self) -> str:
        return json.dumps(asdict(self), separators=(",", ":"))

    @classmethod
    def parse(cls, text: str | None, owner: str) -> Mark | None:
        try:
            mark = cls(**json.loads(text or ""))
        except (ValueError, TypeError):  # another writer's note
            return None
        return mark if mark.owner == owner else None


@dataclass(frozen=True, slots=True)
class State:
    properties: Mapping[str, str]
    columns: Mapping[str, str]  # types by name
    version: int | None
    mark: Mark | None  # of our last commit, if the table's history still has it
    edited: bool  # whether something else has changed the rows since
    # A version with that mark, if the history between it and `version` has expired.
    witness: int | None = None

    def was_made_with(self, partitioning: str) -> bool:
        """Partitioning that others have added since is theirs to keep."""
        return self.properties.get(PARTITIONING, digest("")) == digest(partitioning)


class Table(ABC):
    # Properties that keep partition values, which may be too long for it, out of a file's path.
    flat_paths: ClassVar[Mapping[str, str]]

    def __init__(self, session: Session, catalog: str, spec: SinkSpec, table: TableId) -> None:
        self.session = session
        self.catalog = catalog
        self.path = (catalog, *table_name(table))
        self.name = quote(*self.path)
        # Digests, as Spark hides a property whose value has a word like "token" in it.
        self.owner = f"{spec.owner}/{digest(spec.name, table.namespace, table.name)}"

    def __str__(self) -> str:
        return ".".join(self.path)

    def state(self) -> State | None:
        """None if there is no such table. One that this sink did not make is refused."""
        try:
            if self.session.shared:
                self.session.run(f"REFRESH TABLE {self.name}")
            # Asked first, as PySpark prints the error of a statement that names a missing table.
            if not self.session.spark.catalog.tableExists(self.name):
                return None
            properties = {row[0]: row[1] for row in self.session.run(f"SHOW TBLPROPERTIES {self.name}")}
        except AnalysisException as error:
            if error.getCondition() in ("TABLE_OR_VIEW_NOT_FOUND", "SCHEMA_NOT_FOUND"):
                return None
            raise
        if (owner := properties.get(OWNER)) != self.owner:
            journal = (owner or "").partition("/")[0]
            whose = f"belongs to another sink, of the journal {journal}" if owner else "is not Tailrace's"
            raise TailraceError(f"The table {self} {whose}", "Drop or rename it, or use another catalog.")
        return self._state(properties, self.columns(self.name))

    def columns(self, relation: str) -> dict[str, str]:
        fields = self.session.spark.sql(f"SELECT * FROM {relation}").schema.fields
        return {field.name: statements.reported_type(field.dataType.simpleString()) for field in fields}

    def at(self, version: int | None) -> str:
        return self.name if version is None else f"{self.name} VERSION AS OF {version}"

    def has_rows_of(self, state: State, version: int) -> bool:
        """Whether an earlier version has the same rows. Reads both."""
        # Arrays keep a NULL's place in the hash.
        cells = ", ".join(f"array({quote(name)} IS NULL), {quote(name)}" for name in state.columns)
        select = f"SELECT count(*), sum(CAST(xxhash64({cells}) AS decimal(38,0))) FROM"
        if self.columns(self.at(version)) != state.columns:
            return False
        then, now = (self.session.run(f"{select} {self.at(each)}") for each in (version, state.version))
        return then == now

    def ensure_namespace(self) -> None:
        """CREATE ... IF NOT EXISTS alone may need a privilege even if it exists."""
        with unless_unmade():
            if self.session.run(f"SHOW NAMESPACES IN {quote(self.catalog)} LIKE '{self.path[1]}'"):
                return
        self.session.run(f"CREATE NAMESPACE IF NOT EXISTS {quote(*self.path[:2])}")

    def partitioning(self, terms: Sequence[Term], schema: Schema) -> str:
        """The clause, or nothing. Raises if the table cannot be partitioned so."""
        return statements.partitioned_by(terms, columns_of(terms, schema, str(self)))

    def check_partitions(self, terms: Sequence[Term], schema: Schema, rows: str) -> None:  # noqa: B027
        """Raise if the format would change a value in the query `rows` by partitioning on it."""

    def own_properties(self, state: State | None, partitioning: str) -> dict[str, str]:
        """Iceberg's REPLACE TABLE keeps those that it does not set."""
        noted = partitioning or (state and PARTITIONING in state.properties)
        properties = {OWNER: self.owner} | ({PARTITIONING: digest(partitioning)} if noted else {})
        return {**properties, **self.flat_paths} if partitioning else properties

    def can_add(self, state: State, columns: Sequence[Column]) -> bool:
        return True

    def add(self, state: State, columns: Sequence[Column]) -> None:
        """Last, because a Hive metastore takes a column that moves for one that changes its type."""
        definitions = ", ".join(map(statements.definition, columns))
        self.session.run(f"ALTER TABLE {self.name} ADD COLUMNS ({definitions})")

    @abstractmethod
    def _state(self, properties: Mapping[str, str], columns: Mapping[str, str]) -> State: ...

    @abstractmethod
    def create(self, schema: Schema, partitioning: str, rows: str, mark: Mark) -> None:
        """Make the table, with the result of the query `rows`. Fails if it exists."""

    @abstractmethod
    def recreate(self, state: State, schema: Schema, partitioning: str, rows: str, mark: Mark) -> None:
        """Replace its columns, partitioning and rows."""

    @abstractmethod
    def write(self, state: State, statement: Statement, mark: Mark) -> None:
        """Commit one statement with the mark. If a rival has written the plan, fail or do nothing."""
