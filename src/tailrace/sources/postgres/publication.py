"""The publication: reading anyone's, and keeping our own in line with the selection."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.sources.postgres.session import ServerError, Session, quote

_ACTIONS = ("pubinsert", "pubupdate", "pubdelete", "pubtruncate")
_PER_STATEMENT = 200  # each table takes a lock until the commit


@dataclass(frozen=True, slots=True)
class Publication:
    name: str
    own: bool
    generated: bool  # whether the log has stored generated columns
    oid: int = 0  # 0 if it does not exist
    altered: str = ""  # by which transaction, last
    everything: bool = False
    complete: bool = True  # all four kinds of change
    via_root: bool = False
    tables: dict[int, int] = field(default_factory=dict)  # each with the oid of its listing
    schemas: dict[int, int] = field(default_factory=dict)
    filtered: frozenset[int] = frozenset()

    @classmethod
    def read(cls, session: Session) -> Publication:
        name, own = session.settings.publication, session.settings.own_publication
        # As JSON, because each version has more columns.
        found = session.query(
            "SELECT oid, xmin::text, to_jsonb(p) FROM pg_publication p WHERE pubname = %s", [name]
        )
        if not found:
            return cls(name, own, generated=own and session.version >= 18)
        oid, altered, row = found[0]
        filtered = "prqual IS NOT NULL OR prattrs IS NOT NULL" if session.version >= 15 else "false"
        tables = session.query(
            f"SELECT prrelid, oid, {filtered} FROM pg_publication_rel WHERE prpubid = {oid}"
        )
        schemas = f"SELECT pnnspid, oid FROM pg_publication_namespace WHERE pnpubid = {oid}"
        return cls(
            name,
            own,
            row.get("pubgencols") == "s",
            oid,
            altered,
            row["puballtables"],
            all(row[action] for action in _ACTIONS),
            row["pubviaroot"],
            {table: listing for table, listing, _ in tables},
            dict(session.query(schemas)) if session.version >= 15 else {},
            frozenset(table for table, _, partly in tables if partly),
        )

    def listing(self, path: Sequence[tuple[int, int]]) -> tuple[object, ...]:
        """Why a relation is published, given it and its ancestors with their schemas. Empty if it is not."""
        reasons = [self.tables.get(table) or self.schemas.get(schema) for table, schema in path]
        listed = [reason for reason in reasons if reason]
        return (self.oid, self.altered, *listed) if listed or self.everything else ()

    def problem(self, table: TableId, quoted: str, tree: Sequence[int], listed: bool) -> Finding | None:
        alter = f"ALTER PUBLICATION {quote(self.name)}"
        if not self.complete:
            return Finding(
                f"The publication {self.name} leaves out some kinds of change to {table}",
                f"{alter} SET (publish = 'insert, update, delete, truncate');",
            )
        if not self.filtered.isdisjoint(tree):
            return Finding(
                f"The publication {self.name} has a row filter or a column list for {table}",
                "Publish the whole table, and use `columns` or a transform's `filter` instead.",
            )
        if not listed:
            return Finding(f"{table} is not in the publication {self.name}", f"{alter} ADD TABLE {quoted};")
        return None


def ensure(session: Session) -> None:
    """It must exist before the slot does: the log is decoded with the catalog of its own time."""
    publication = Publication.read(session)
    if publication.oid:
        return
    name = quote(publication.name)
    if not publication.own:
        raise TailraceError(
            f"The publication {name} does not exist", f"CREATE PUBLICATION {name} FOR TABLE ...;"
        )
    # Partitions are published under their own names, for only so does the log show one being truncated.
    options = " WITH (publish_generated_columns = stored)" if publication.generated else ""
    try:
        session.query(f"CREATE PUBLICATION {name}{options}")
    except ServerError as error:
        if error.code not in ("42710", "23505"):  # a rival made it first
            raise


def align(session: Session, publication: Publication, wanted: Mapping[int, str]) -> None:
    """List exactly `wanted`, as far as locks and rights allow; the next look at the catalog shows the rest.

    These locks let reads and writes through. They are awaited just long enough for autovacuum to give way.
    """
    extra = list(publication.tables.keys() - wanted.keys())
    names = "SELECT oid::regclass::text FROM pg_class WHERE oid = ANY(%s::oid[])"
    _alter(session, "DROP", [name for (name,) in session.query(names, [extra])])
    owned = "SELECT oid FROM pg_class WHERE oid = ANY(%s::oid[]) AND pg_has_role(relowner, 'USAGE')"
    missing = session.query(owned, [list(wanted.keys() - publication.tables.keys())])
    for start in range(0, len(missing), _PER_STATEMENT):
        _alter(session, "ADD", [wanted[oid] for (oid,) in missing[start : start + _PER_STATEMENT]])


def _alter(session: Session, verb: str, tables: Sequence[str]) -> None:
    if not tables:
        return
    listed = ", ".join(f"ONLY {table}" for table in tables)
    try:
        with session.transaction("BEGIN; SET LOCAL lock_timeout = '1200ms'"):
            session.query(f"ALTER PUBLICATION {quote(session.settings.publication)} {verb} TABLE {listed}")
    except (ServerError, Unavailable):
        if not session.idle:
            raise
        if len(tables) > 1:
            _alter(session, verb, tables[: len(tables) // 2])
            _alter(session, verb, tables[len(tables) // 2 :])
