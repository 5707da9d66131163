"""Keeping the journal's picture of the tables in step with a catalog that is always ahead of the log.

Any ALTER TABLE makes the server describe the relation again before its next row. That row is read only
after a look at the catalog which sees the row's transaction, and so every ALTER before it. A difference
that leaves the log's meaning open is reported at once. Any other waits for its place in the log: the
first Relation message that shows it, or else a mark taken after the look.
"""

from __future__ import annotations

import base64
import json
import time
import zlib
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from tailrace.model.errors import TailraceError
from tailrace.model.events import Altered, Event, Found, Gone, Notice, Unreadable
from tailrace.model.schema import Schema, TableId
from tailrace.model.source import Bookmark
from tailrace.sources.postgres import catalog, layout, publication, snapshot
from tailrace.sources.postgres.catalog import Leaf, Table
from tailrace.sources.postgres.layout import Relation, Stamp
from tailrace.sources.postgres.positions import Snapshot, parse_lsn
from tailrace.sources.postgres.publication import Publication
from tailrace.sources.postgres.session import Session

_INTERVAL = 1.0  # seconds between looks, unless they are slow
_SHARE = 0.02  # of the time, at most, is spent on them
_RETRY = 5.0  # seconds between attempts to publish a table


@dataclass(frozen=True, slots=True)
class _Waiting:
    table: Table | None  # None if it was dropped
    since: int  # the log had been reported in full up to here
    due: int  # the change lies before here


class Watcher:
    """Events gather in `events`, and the tables that they concern in `changed`, for the log to take."""

    def __init__(self, session: Session, bookmark: Bookmark | None) -> None:
        self.schemas = dict(bookmark.schemas) if bookmark else {}
        self.stamps: dict[TableId, Stamp] = {}
        self.owners: dict[int, TableId] = {}  # of each relation
        self.events: list[Event] = []
        self.changed: set[TableId] = set()
        self.seen = Snapshot(0, frozenset())  # by the last look
        self.covered = 0  # the last look began after everything up to this LSN
        self.next_look = 0.0
        # Transactions that the log gave before any look could see them.
        self.unseen: set[int] = set(bookmark.position.get("unseen", ())) if bookmark else set()
        self._session = session
        self._former = dict(bookmark.former) if bookmark else {}
        self._waiting: dict[TableId, _Waiting] = {}
        self._tables: dict[TableId, Table] = {}
        self._version: tuple[Any, ...] = ()
        self._publication: Publication | None = None
        self._owed: set[int] = set()  # what the publication could not yet take or drop
        self._retry_at = 0.0
        self._packed = ""
        self._started = False
        if bookmark:
            for schema, name, *stamp in json.loads(
                zlib.decompress(base64.b64decode(bookmark.position["catalog"]))
            ):
                table = TableId(session.settings.database, name, schema)
                if table in self.schemas:
                    self._stamp(table, Stamp(*stamp))

    @property
    def packed(self) -> str:
        """The stamps, for a position."""
        if not self._packed:
            stamps = [[table.schema, table.name, *stamp] for table, stamp in sorted(self.stamps.items())]
            self._packed = base64.b64encode(zlib.compress(json.dumps(stamps).encode())).decode()
        return self._packed

    @property
    def unsettled(self) -> int | None:
        """Where the oldest change that waits for its place was first noticed."""
        return min((waiting.since for waiting in self._waiting.values()), default=None)

    def due(self, lsn: int) -> bool:
        return any(waiting.due <= lsn for waiting in self._waiting.values())

    def look(self, reported: int, gap: str = "") -> None:
        """Read the catalog. After a `gap` in the log, nothing that was known of a table holds."""
        started = time.monotonic()
        changed = self._read()
        self.next_look = time.monotonic() + max(_INTERVAL, min(30.0, (time.monotonic() - started) / _SHARE))
        if changed or gap:
            self._review(reported, gap)
        self._started = True
        if gap or all(map(self.seen.sees, self.unseen)):
            self.unseen.clear()

    def publish(self) -> None:
        """Bring our own publication in line, and no more."""
        self._read()
        self._version = ()

    def settle(self, lsn: int) -> None:
        """Report the changes that the log has passed without showing."""
        for table in [table for table, waiting in self._waiting.items() if waiting.due <= lsn]:
            self._arrive(table)

    def meet(self, relation: Relation) -> None:
        """The log has come to `relation`, and the last look saw its transaction."""
        table = self.owners.get(relation.oid)
        if table not in self._waiting or self.places(relation) is not None:
            return
        old, new = self.schemas[table], self._waiting[table].table
        if not new:
            return
        schema = None if layout.defaulted(old, new) else layout.between(old, new, relation)
        if schema == layout.schema_of(new, old, True) or layout.defaulted(old, new):
            self._arrive(table)
        elif schema and schema != old:
            self._tell(Altered(table, schema), schema)

    def places(self, relation: Relation) -> list[int] | None:
        table = self.owners[relation.oid]
        return relation.places(self.schemas[table], ordered=relation.oid == self.stamps[table].oid)

    def _read(self) -> bool:
        session = self._session
        self.covered = parse_lsn(session.value("SELECT pg_current_wal_insert_lsn()::text"))
        changed = self._describe()
        if not (self._publication and self._publication.own):
            return changed
        wanted = {oid: name for table in self._tables.values() for oid, name in table.members.items()}
        owed, started = wanted.keys() ^ self._publication.tables.keys(), time.monotonic()
        if owed and (owed != self._owed or started > self._retry_at):
            publication.align(session, self._publication, wanted)
            self._retry_at = time.monotonic() + max(_RETRY, (time.monotonic() - started) / _SHARE)
            changed |= self._describe()
        self._owed = wanted.keys() ^ self._publication.tables.keys()
        return changed

    def _describe(self) -> bool:
        session = self._session
        with session.transaction():
            seen = Snapshot.parse(session.value("SELECT pg_current_snapshot()::text"))
            if self._version and seen == self.seen:
                return False
            version, self.seen = catalog.version(session), seen
            if version == self._version:
                return False
            selected = {o: t for o, t in catalog.roots(session).items() if t in session.settings.spec.tables}
            self._publication = Publication.read(session)
            self._tables = catalog.describe(session, self._publication, selected)
            self._version = version
        return True

    def _review(self, reported: int, gap: str) -> None:
        later: dict[TableId, Table | None] = {}
        oids = {table.oid for table in self._tables.values()}
        for name in sorted(self.schemas.keys() - self._tables.keys()):
            if name not in self._session.settings.spec.tables:
                self._tell(Gone(name, "it is no longer selected"))
            elif gap or name not in self.stamps or self.stamps[name].oid in oids:
                self._tell(Gone(name, "it was renamed or dropped"))
            else:
                later[name] = None
        for name, table in self._tables.items():
            if name not in self.schemas:
                self._find(table)
            elif self._compare(table, gap):
                later[name] = table
        self._wait(later, reported)

    def _find(self, table: Table) -> None:
        schema = layout.schema_of(table, self._former.pop(table.id, None))
        self._tell(Found(table.id, schema), schema, table)
        if table.problem:
            self.events.append(Unreadable(table.id, f"{table.problem.problem}. {table.problem.fix}"))
        elif self._started and self._session.settings.spec.snapshot == "never" and self._missed_rows(table):
            self.events.append(Unreadable(table.id, "it had rows before it was captured"))
        if table.left_out:
            names = ", ".join(table.left_out)
            self.events.append(
                Notice(f"{table.id} is copied without {names}: generated, and not in the log.")
            )

    def _compare(self, table: Table, gap: str) -> bool:
        """Report what cannot wait. True if something is left that can."""
        old, stamp, fresh = self.schemas[table.id], self.stamps.get(table.id), Stamp.of(table)
        new = layout.schema_of(table, old, stamp is not None and stamp.oid == table.oid)
        if (new, fresh) == (old, stamp) and not gap:
            return False
        cause = gap or (
            layout.upset(old, stamp, table, self._accounted) if stamp else "its last state is not known"
        )
        if cause or not stamp:
            self._tell(Unreadable(table.id, cause, new), new, table)
            return False
        self._stamp(table.id, fresh if new == old else fresh._replace(last_number=stamp.last_number))
        return new != old

    def _wait(self, later: Mapping[TableId, Table | None], reported: int) -> None:
        before, self._waiting, due = self._waiting, {}, 0
        for name, table in later.items():
            if name in before and before[name].table == table:
                self._waiting[name] = before[name]
            else:
                due = due or parse_lsn(self._session.mark()["lsn"])
                self._waiting[name] = _Waiting(table, before[name].since if name in before else reported, due)

    def _arrive(self, name: TableId) -> None:
        table, old = self._waiting[name].table, self.schemas[name]
        if not table:
            self._tell(Gone(name, "it was dropped, or renamed to what is not selected"))
            return
        new, defaulted = layout.schema_of(table, old, True), layout.defaulted(old, table)
        for column in (column for column in new.columns if column.name in defaulted):
            if (value := snapshot.initial_value(self._session, table, column)) is None:
                cause = f"{column.name} was added with a default that only a read can give"
                self._tell(Unreadable(name, cause, new), new, table)
                return
            new = new.with_initial(column, value)
        self._tell(Altered(name, new), new, table)

    def _tell(
        self,
        event: Found | Altered | Unreadable | Gone,
        schema: Schema | None = None,
        table: Table | None = None,
    ) -> None:
        name = event.table
        self.events.append(event)
        self.changed.add(name)
        if schema:
            self.schemas[name] = schema
        else:
            self._former[name] = self.schemas.pop(name)
        if table or not schema:
            self._waiting.pop(name, None)
            self._stamp(name, Stamp.of(table) if table else None)

    def _stamp(self, table: TableId, stamp: Stamp | None) -> None:
        if old := self.stamps.pop(table, None):
            for oid in (old.oid, *map(int, old.leaves)):
                if self.owners.get(oid) == table:
                    del self.owners[oid]
        if stamp:
            self.stamps[table] = stamp
            self.owners |= dict.fromkeys((stamp.oid, *map(int, stamp.leaves)), table)
        self.changed.add(table)
        self._packed = ""

    def _accounted(self, leaf: Leaf) -> bool:
        """Whether the log gives all rows of a new partition. An unseen transaction's went by unread."""
        return (leaf.born_published and not self.unseen) or self._empty(leaf.quoted)

    def _missed_rows(self, table: Table) -> bool:
        return not all(self._empty(leaf.quoted) for leaf in table.leaves.values())

    def _empty(self, relation: str) -> bool:
        try:
            with self._session.transaction("BEGIN; SET LOCAL lock_timeout = '200ms'"):
                return bool(self._session.value("SELECT pg_relation_size(%s::regclass) = 0", [relation]))
        except TailraceError:
            if not self._session.idle:
                raise
            return False
