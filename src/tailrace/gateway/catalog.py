"""The topics, and their lanes. A lane's place in its topic follows a stored order of tables."""

from __future__ import annotations

from collections.abc import Callable
from dataclasses import dataclass, replace

from tailrace.formats import differential
from tailrace.formats.topics import clashes, legal, prefix_of, routed_schema, topic_of
from tailrace.gateway import limits
from tailrace.gateway.asides import AsideLane
from tailrace.gateway.cache import Cache
from tailrace.gateway.events import EventLane, Scout
from tailrace.gateway.index import Index
from tailrace.gateway.lanes import Encoders, Lane, TableLane
from tailrace.gateway.ledger import Ledger
from tailrace.gateway.namings import fix_naming
from tailrace.gateway.schemas import Schemas
from tailrace.gateway.stored import Label
from tailrace.gateway.ticks import Ticks
from tailrace.gateway.timed import Differentials, TimedLane
from tailrace.journal import Journal
from tailrace.journal.track import Track
from tailrace.model.errors import TailraceError
from tailrace.model.names import source_of
from tailrace.model.outbox import Outbox
from tailrace.model.schema import Schema, TableId
from tailrace.model.stream import Refused
from tailrace.model.style import Style
from tailrace.outlets.differential import Differential


@dataclass(frozen=True, slots=True)
class _Arrivals:
    """A track's own lanes come just before the first of its tables."""

    tables: dict[str, list[TableId]]  # by track


class Catalog:
    """One thread calls `reach` and `tick`. Any may look, and finds that nothing ever shrinks."""

    def __init__(
        self, journal: Journal, style: Style, say: Callable[[str], object], outbox: Outbox | None = None
    ) -> None:
        self._say = say
        self._owners: dict[str, tuple[str, TableId]] = {}
        self.tables, self._named = 0, False
        self.journal, self.style = journal, style
        self.topics: dict[str, list[Lane]] = {}
        self.indexes: dict[str, Index] = {}
        self.schemas = Schemas(journal.store)
        self._cache = Cache(limits.CACHE_BYTES)
        self._order, self._read = Ledger(journal.store, "order", _Arrivals), 0
        self._placed: dict[str, set[TableId]] = {}
        self._unplaced: set[tuple[str, TableId]] = set()
        self._ticks = Ticks(journal.store, self._cache) if style.family == "differential" else None
        self._timed = Differentials(lambda: Differential(journal, style, self.schemas))
        self._encoders = None if self._ticks else Encoders(style, self.schemas)
        self._outbox, self._scout = outbox, Scout(journal.store, outbox, say) if outbox else None
        self._of_events = Encoders(Style("outbox", outbox=outbox), self.schemas) if outbox else None
        self._outboxes: dict[str, list[TableId]] = {}
        self._unsearched: set[str] = set()  # tracks
        if style.family == "debezium":
            self._of_schemas = Encoders(replace(style, transaction_topic=False), self.schemas)
            self._of_transactions = Encoders(replace(style, schema_topic=False, routes=()), self.schemas)

    def lane(self, topic: str, partition: int) -> Lane | None:
        lanes = self.topics.get(topic, ())
        return lanes[partition] if 0 <= partition < len(lanes) else None

    def head(self, track: str) -> int:
        return self.indexes[track].state.sequence if track in self.indexes else 0

    def reach(self, heads: dict[str, int]) -> None:
        for track, head in heads.items():
            self.advance(track, head)
        self.place()

    def advance(self, track: str, head: int) -> None:
        if head > self.head(track):
            self._index(track).advance(head, lambda table: self._unplaced.add((track, table)))
            self._unsearched.add(track)

    def place(self) -> None:
        """Give the new tables their lanes."""
        while self._unplaced:
            for arrivals in self._order.after(self._read):
                for track, tables in arrivals.tables.items():
                    self._add(self._index(track), tables)
                self._read += 1
            self._unplaced = {name for name in self._unplaced if name[1] not in self._placed.get(name[0], ())}
            new: dict[str, list[TableId]] = {}
            for track, table in sorted(self._unplaced):
                new.setdefault(track, []).append(table)
            if new:
                self._order.create(self._read + 1, _Arrivals(new))
        if self._scout:
            self._place_events(self._scout)

    def tick(self, catch_up: bool = False) -> int:
        """The last tick, if the format has them."""
        if self._ticks is None:
            return 0
        if not self._named:
            tables = [(track, table) for track, placed in self._placed.items() for table in placed]
            fix_naming(self.journal.store, self.style, tables)
            self._named = True
        if catch_up:
            self._ticks.catch_up(self.reach)
        self._ticks.advance({track: self.head(track) for track in self.indexes}, self.reach)
        return self._ticks.last

    def subjects(self, topic: str) -> dict[str, str]:
        """By subject, the Avro schema that is current. Where tables share one, the most altered table's."""
        found: dict[str, tuple[int, str]] = {}
        for lane in list(self.topics.get(topic, ())) if self.style.avro else ():
            if isinstance(lane, EventLane):
                continue
            own = [(self.indexes[lane.label.track], lane.label.table)] if lane.label.table else []
            for index, table in list(lane.members) if isinstance(lane, TimedLane) else own:
                if state := index.state.tables.get(table):
                    schema = self.journal.schema(state.delivered or state.schema)
                    rank = schema.last_id if state.status != "gone" else -1
                    for subject, text in self._subjects(index.track.name, table, schema).items():
                        if subject not in found or rank > found[subject][0]:
                            found[subject] = rank, text
        return {subject: text for subject, (_, text) in found.items()}

    def _subjects(self, track: str, table: TableId, schema: Schema) -> dict[str, str]:
        source = source_of(track)
        try:
            if self._encoders:
                return self._encoders.own.subjects(source, self.journal.kind(source), table, schema)
            topic = topic_of(self.style, source, table)
            shape = differential.avro_schema(routed_schema(schema, topic.tenancy))
            return {differential.subject(topic.name): shape}
        except Refused:  # a fetch will say why
            return {}

    def _index(self, track: str) -> Index:
        if track not in self.indexes:
            self.indexes[track] = Index(Track(self.journal, track), self._cache)
        return self.indexes[track]

    def _add(self, index: Index, tables: list[TableId]) -> None:
        track, style = index.track.name, self.style
        source = source_of(track)
        if track not in self._placed and style.family == "debezium":
            prefix = prefix_of(style, source)
            if style.schema_topic and self.journal.kind(source) != "postgres":
                self._append(AsideLane(Label(prefix, "schemas", track), index, self._of_schemas, self._cache))
            if style.transaction_topic:
                label = Label(legal(f"{prefix}.transaction"), "transactions", track)
                self._append(AsideLane(label, index, self._of_transactions, self._cache))
        self._placed.setdefault(track, set()).update(tables)
        if self._outbox:
            self._outboxes.setdefault(track, []).extend(filter(self._outbox.covers, tables))
        self.tables += len(tables)
        refused = {
            name[1]: cause for name, cause in clashes(style, [(track, t) for t in tables], self._owners)
        }
        for table, cause in refused.items():
            self._say(f"The gateway does not serve {table}, since {cause}. Give it a route.")
        for table in (table for table in tables if table not in refused):
            topic = topic_of(style, source, table).name
            if self._encoders:
                self._append(TableLane(topic, index, table, self._encoders, self._cache))
            elif self._ticks:
                (lane,) = self.topics.get(topic) or [TimedLane(topic, self._ticks, self._timed, self._cache)]
                assert isinstance(lane, TimedLane)
                lane.members.append((index, table))
                self.topics[topic] = [lane]

    def _place_events(self, scout: Scout) -> None:
        assert self._of_events is not None
        for track in sorted(self._unsearched):
            self._unsearched.remove(track)
            for table in self._outboxes.get(track, ()):
                try:
                    scout.search(self.indexes[track], table)
                except TailraceError as error:
                    self._unsearched.add(track)
                    self._say(f"The gateway cannot look for new topics in {table}: {error}")
        for label in scout.found():
            assert label.table is not None
            if isinstance(self.lane(label.topic, 0), EventLane | None):
                index = self._index(label.track)
                self._append(EventLane(label.topic, index, label.table, self._of_events, self._cache))
                self.tables += 1
            else:
                self._say(
                    f"The gateway does not serve the events for {label.topic}, which is a table's topic."
                )

    def _append(self, lane: Lane) -> None:
        if lane.label.topic in self.topics:
            self.topics[lane.label.topic].append(lane)
        else:  # never seen empty
            self.topics[lane.label.topic] = [lane]
