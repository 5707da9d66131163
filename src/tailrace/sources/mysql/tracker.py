"""Keeps each table's schema true to the place being read in the log.

The catalog can only be read as it is now. What it says of a table is true from the place being read to the
log's end just after the reading, unless DDL on that table lies between. So the table's changes are withheld
until the log has been read that far: a `_Check`. A statement's text only says which tables to ask about,
and whether to expect more of the catalog than a repair would.
"""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import partial
from itertools import takewhile

from tailrace.model import events
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.source import Bookmark
from tailrace.sources.mysql import audit
from tailrace.sources.mysql.alteration import carried_over, renamed
from tailrace.sources.mysql.binlog import LogDecoder
from tailrace.sources.mysql.cascades import Cascades, Link
from tailrace.sources.mysql.catalog import SYSTEM, Catalog, Definition, folded
from tailrace.sources.mysql.foreign_keys import ForeignKeys
from tailrace.sources.mysql.layout import TableMap, Undecodable, field_sizes, hidden_hashes
from tailrace.sources.mysql.position import Place
from tailrace.sources.mysql.rows import RowDecoder
from tailrace.sources.mysql.selecting import default_of
from tailrace.sources.mysql.session import Session
from tailrace.sources.mysql.statements import ColumnChanges, Effect, Reading, Statement, read_statement
from tailrace.sources.native.batches import TableBuilder

_REWRITTEN = "DDL may have changed its rows, which gives no row images"
_AWAITING = "its definition is being confirmed against the log"
_MOST_BUILDERS = 10_000  # then all are let go, for memory's sake, and made again as tables change
_MOST_RELINKED = 500  # for more tables, one query for all foreign keys is quicker than one for each


@dataclass(frozen=True, slots=True)
class _Check:
    mark: tuple[int, int]
    definition: Definition | None


class Tracker:
    """The decoder's listener."""

    def __init__(
        self, session: Session, catalog: Catalog, bookmark: Bookmark | None, snapshots: bool
    ) -> None:
        self._session = session
        self._catalog = catalog
        self._snapshots = snapshots
        self._schemas = dict(bookmark.schemas) if bookmark else {}
        self._by_database = defaultdict[str, set[TableId]](set)  # the same tables, by its name in lower case
        for table in self._schemas:
            self._by_database[table.database.lower()].add(table)
        self._former = dict(bookmark.former) if bookmark else {}
        self._doubted = set(bookmark.doubted if bookmark else ())
        # For each prepared XA transaction, the tables whose images it skipped.
        unread = bookmark.position.get("unread", {}) if bookmark else {}
        self.prepared_xa: dict[str, list[list[str]]] = {
            name: unread.get(name, []) for name in (bookmark.prepared if bookmark else ())
        }

    def start(self, place: Place, gap: str | None = None) -> LogDecoder:
        """A decoder whose first events bring the journal in line with the catalog and the selection."""
        self._decoder = LogDecoder(place, self)
        self._emit = self._decoder.out.emit
        self._builders: dict[TableId, TableBuilder] = {}
        self._retired: dict[TableId, TableBuilder] = {}
        self._retired_at = place.order
        self._checks: dict[TableId, _Check] = {}
        self._unseen: set[TableId] = set()
        self._vouched = (0, 0)  # up to here, statements were judged by today's triggers and views
        self._vanished: dict[TableId, dict[str, Column]] = {}  # columns lost while a check is under way
        self._cascades, self._marked = Cascades(), place.order
        self._foreign_keys = ForeignKeys(self._session, self._catalog)
        self._cascades.load(self._identified(self._foreign_keys.all()))
        tables = self._catalog.selected()
        trusted = [] if gap else [t for t in tables if t in self._schemas and t not in self._doubted]
        trusted = trusted if len(trusted) >= audit.FROM_TABLES else []
        self._audit, unread = audit.Audit(self._catalog, trusted), set(trusted)
        definitions = self._catalog.definitions(table for table in tables if table not in unread)
        mark = self._session.end().order
        if gap:
            self._emit(events.Notice(f"Changes were lost: {gap}. Every table will be read again."))
            for name in self.prepared_xa:
                self._emit(events.Aborted(name))
            self.prepared_xa.clear()
        for table in [table for table in self._schemas if table not in unread]:
            definition = definitions.get(table)
            if not self._catalog.selects(table):
                self._lose(table, "it is no longer selected")
                continue
            if gap or (table in self._doubted and not self._has(table, definition)):
                self._hold(table, gap or "it was altered again before the log was read", definition)
            if table in self._doubted or not self._has(table, definition):
                self._expect(table, mark, definition)
        for table, definition in definitions.items():
            if table not in self._schemas:
                self._find(table, definition, mark)
        self.settle()
        return self._decoder

    def bookmark(self, position: events.Position) -> Bookmark:
        doubted, prepared = frozenset(self._doubted), frozenset(self.prepared_xa)
        return Bookmark(position, self._schemas, self._former, doubted, prepared)

    def stale(self, step: Sequence[events.Event]) -> list[events.Stale]:
        """The tables that the step's changes may have reached unlogged."""
        before, self._marked = self._marked, self._decoder.progress.place().order
        marks = self._cascades.marks(step, before != self._marked, self._decoder.in_transaction)
        return [mark for mark in marks if mark.table in self._schemas]

    def between_steps(self) -> None:
        """Go on with the audit, and keep few builders."""
        if definitions := self._audit.next():
            mark = self._session.end().order
            for table, definition in definitions.items():
                if table in self._schemas and table not in self._checks and not self._has(table, definition):
                    self._expect(table, mark, definition)
        here = self._decoder.progress.place().order
        if here != self._retired_at:  # any transaction that was open has ended, and its images were taken
            self._retired = {}
        if len(self._builders) > _MOST_BUILDERS and not self._retired:
            self._retired, self._retired_at, self._builders = self._builders, here, {}
            self._decoder.forget_all()

    def settle(self) -> None:
        """End the checks whose marks have been reached."""
        if not self._checks:
            return
        here = self._decoder.progress.place().order
        for table, check in list(takewhile(lambda item: item[1].mark <= here, self._checks.items())):
            del self._checks[table]
            self._vanished.pop(table, None)
            if check.definition is None:
                self._lose(table, "it no longer exists, or can no longer be seen")
            elif table not in self._schemas:
                self._find(table, check.definition, check.mark)
            elif not self._has(table, check.definition):
                self._hold(table, "its definition changed without a trace in the log", check.definition)
            elif table in self._doubted:
                self._doubted.remove(table)
                self._emit(events.Confirmed(table))

    def identify(self, database: str, name: str) -> TableId:
        table = TableId(database, name)
        if not self._catalog.folds_case or table in self._schemas:
            return table
        lower = folded(table)
        if lower in self._schemas or self._catalog.folds_case == 1:
            return lower
        return next((t for t in self._by_database.get(lower.database, ()) if folded(t) == lower), lower)

    def captures(self, table: TableId) -> bool:
        if table not in self._schemas and table not in self._unseen and self._catalog.selects(table):
            if definition := self._catalog.definition(table):
                self._find(table, definition, self._session.end().order)
            else:
                self._miss(table)
        return table in self._schemas

    def bind(self, table: TableId, table_map: TableMap) -> RowDecoder:
        try:
            sizes = field_sizes(table_map, self._schemas[table], self._session.mariadb)
        except Undecodable as error:
            self._hold(table, str(error), self._catalog.definition(table))
            sizes = field_sizes(table_map, self._schemas[table], self._session.mariadb)
        if (retired := self._retired.pop(table, None)) and retired.schema == self._schemas[table]:
            self._builders[table] = retired
        if table not in self._builders:
            self._builders[table] = TableBuilder(self._decoder.out.gatherer, table, self._schemas[table])
        rows = RowDecoder(self._builders[table], sizes, hidden_hashes(self._schemas[table]))
        for codec in rows.codecs:
            codec.doubt_labels(partial(self._catalog.label, table, codec.column))
        return rows

    def cascades_from(self, table: TableId) -> bool:
        return table in self._cascades.parents

    def passed(self, table: TableId, deleted: bool) -> None:
        self._cascades.changed(table, deleted=deleted, updated=not deleted)

    def skipped(self, table: TableId, cause: str) -> None:
        if table in self._schemas:
            self._hold(table, cause)

    def lost(self, cause: str) -> None:
        self._hold_all(self._schemas, cause)

    def prepared(self, name: str, unread: set[TableId]) -> None:
        self.prepared_xa[name] = [[table.database, table.name] for table in sorted(unread)]

    def decided(self, name: str, committed: bool) -> None:
        unread = self.prepared_xa.pop(name, None)
        if not committed:
            self._emit(events.Aborted(name))
        elif unread is None:
            self._hold_all(
                self._schemas, "an XA transaction was committed that was prepared before capture began"
            )
        else:
            self._hold_all(
                (TableId(*names) for names in unread), "an XA transaction's rows could not be read"
            )
            self._emit(events.Committed(name, self._decoder.out.row()))
            self._cascade_from_all()  # its rows went by when it was prepared, maybe before a restart

    def statement(self, statement: Statement) -> None:
        self.settle()
        reading = read_statement(statement)
        effects = {self.identify(t.database, t.name): effect for t, effect in reading.effects.items()}
        if (database := reading.dropped_database) is not None:
            database = database.lower() if self._catalog.folds_case else database
            for table in {*self._by_database.get(database.lower(), ()), *self._checks}:
                if (table.database.lower() if self._catalog.folds_case else table.database) == database:
                    effects[table] = Effect.DROPPED
        if reading.relinks:
            self._relink(effects)
        for table, effect in effects.items():
            if effect is Effect.DROPPED and not reading.relinks:
                self._cascades.drop(table)
            if reading.unlinks:  # today's catalog never told of it
                self._cascades.suspect(table, "a foreign key that it no longer has may have cascaded into it")
            elif reading.relinks and effect is Effect.CHANGED:  # or it knows the parent only by this new name
                self._cascades.changed(table)
            if effect is Effect.WRITTEN:
                self.skipped(table, "a session wrote to it with binlog_format=STATEMENT or MIXED")
            elif effect is Effect.TRUNCATED:
                if self.captures(table):
                    self._emit(events.Truncated(table, self._decoder.out.row()))
            elif self._catalog.selects(table):
                self._define(table, effect, reading.columns)
            elif effect is Effect.CREATED and self._catalog.passes_over(table):
                self._emit(
                    events.Notice(f"{table} is not copied: it is named like a schema change's helper.")
                )
        # A managed service writes its heartbeats so, and system tables have no triggers.
        if reading.writes and not (reading.targets and all(t.database in SYSTEM for t in reading.targets)):
            self._cascade_from_all()
            self._written_indirectly(statement, reading)
        elif reading.changes_programs and self._decoder.progress.place().order < self._vouched:
            self._hold_all(
                self._schemas, "a trigger, view or function changed after a write logged as a statement"
            )

    def _relink(self, tables: Iterable[TableId]) -> None:
        """Read again the tables' foreign keys, and their children's, which name them and their columns."""
        children = {child for table in tables for child in (table, *self._cascades.children(table))}
        if len(children) > _MOST_RELINKED:
            links = self._identified(self._foreign_keys.all())
            self._cascades.load(links)
        else:
            links = self._identified(self._foreign_keys.of(children))
            self._cascades.reload(children, links)
        for link in links:
            self._decoder.forget(link.parent)

    def _identified(self, links: list[Link]) -> list[Link]:
        def known(table: TableId) -> TableId:
            return self.identify(table.database, table.name)

        if not self._catalog.folds_case:
            return links
        return [replace(link, parent=known(link.parent), child=known(link.child)) for link in links]

    def _cascade_from_all(self) -> None:
        for parent in self._cascades.parents:
            self._cascades.changed(parent)

    def _written_indirectly(self, statement: Statement, reading: Reading) -> None:
        used = self._by_database if statement.databases is None else map(str.lower, statement.databases)
        exposed = [tables for name in used if (tables := self._by_database.get(name))]
        if not exposed:
            return
        plain = reading.targets and all(map(self._catalog.writes_only_itself, reading.targets))
        if plain and not self._catalog.has_function(reading.functions):
            self._vouched = self._session.end().order
        else:
            cause = (
                "a write logged as a statement may have reached it through a trigger, a view or a function"
            )
            self._hold_all(sorted({table for tables in exposed for table in tables}), cause)

    def _define(self, table: TableId, effect: Effect, changes: ColumnChanges) -> None:
        definition = self._catalog.definition(table)
        known, schema = self._schemas.get(table), None
        keeps_rows = effect is Effect.INDEXED or (effect is not Effect.CHANGED and table not in self._doubted)
        if known and definition and keeps_rows:
            schema = carried_over(known, definition, changes, partial(default_of, self._session, table))
        mark = self._session.end().order
        self._unseen.discard(table)
        self._decoder.forget(table)
        if effect is Effect.DROPPED:
            self._lose(table, "it was dropped or renamed")
        elif definition is None:
            if known:
                self._hold(table, "it changed, and was dropped or renamed before the log was read")
        elif effect is Effect.CREATED or (effect is Effect.MAYBE_CREATED and not known):
            self._find(table, definition, mark, empty=True)
        elif not known:
            self._find(table, definition, mark)
        elif schema is None:
            cause = "it was altered again before the log was read" if table in self._doubted else _REWRITTEN
            self._hold(table, cause, definition, changes)
        else:
            self._doubt(table)
            if schema != known:
                self._set(table, schema)
                self._emit(events.Altered(table, schema))
        self._expect(table, mark, definition)

    def _find(
        self, table: TableId, definition: Definition, mark: tuple[int, int], empty: bool = False
    ) -> None:
        schema = definition.schema(self._schemas.get(table) or self._former.pop(table, None))
        self._set(table, schema)
        self._doubted.discard(table)
        self._emit(events.Found(table, schema, empty))
        # A table that is to be read needs no doubt: its repair waits for the log to pass the mark.
        if (empty or not self._snapshots) and self._decoder.progress.place().order < mark:
            self._doubt(table)
            self._expect(table, mark, definition)

    def _expect(self, table: TableId, mark: tuple[int, int], definition: Definition | None) -> None:
        self._checks.pop(table, None)  # so that they stay in the order of their marks
        self._checks[table] = _Check(mark, definition)

    def _doubt(self, table: TableId) -> None:
        self._doubted.add(table)
        self._emit(events.Doubted(table, _AWAITING))

    def _hold(
        self,
        table: TableId,
        cause: str,
        definition: Definition | None = None,
        changes: ColumnChanges | None = None,
    ) -> None:
        schema = definition.schema(self._schemas[table]) if definition else None
        if schema and changes:
            # The catalog may already show a rename that the log has yet to tell of.
            vanished = self._vanished.setdefault(table, {})
            vanished |= {c.name.lower(): c for c in self._schemas[table].columns}
            schema = renamed(schema, changes.renamed, vanished)
        if schema:
            self._set(table, schema)
            self._checks.pop(table, None)
        self._doubted.discard(table)
        self._emit(events.Unreadable(table, cause, schema))

    def _hold_all(self, tables: Iterable[TableId], cause: str) -> None:
        for table in tables:
            self.skipped(table, cause)

    def _lose(self, table: TableId, cause: str) -> None:
        if table in self._schemas:
            self._former[table] = self._schemas.pop(table)
            self._by_database[table.database.lower()].remove(table)
            self._builders.pop(table, None)
            self._doubted.discard(table)
            self._decoder.forget(table)
            self._emit(events.Gone(table, cause))

    def _miss(self, table: TableId) -> None:
        self._unseen.add(table)
        reason = "it has since been dropped or renamed, or the user may not SELECT from it"
        self._emit(events.Notice(f"The changes of {table} are skipped: {reason}."))

    def _set(self, table: TableId, schema: Schema) -> None:
        if self._schemas.get(table) != schema:
            self._schemas[table] = schema
            self._by_database[table.database.lower()].add(table)
            self._builders.pop(table, None)
            self._decoder.forget(table)

    def _has(self, table: TableId, definition: Definition | None) -> bool:
        return definition is not None and definition.schema(self._schemas[table]) == self._schemas[table]
