"""Puts Debezium's messages together."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Mapping
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.formats._parts import Part, Taken, render
from tailrace.formats.debezium import announcements, transactions
from tailrace.formats.debezium.connector import MARKS, Connector
from tailrace.formats.debezium.envelope import BLOCK, TIMES, Envelope
from tailrace.formats.debezium.mysql import MariaDb, MySql
from tailrace.formats.debezium.postgres import Postgres
from tailrace.formats.debezium.sqlserver import SqlServer
from tailrace.formats.debezium.syntax import AVRO, JSON, Converter, Lookup, Slot, Syntax, Template
from tailrace.formats.debezium.vitess import Vitess
from tailrace.formats.encoder import ranked
from tailrace.formats.events import LETTERS, Events, Numbers, commit_times, events_of, spread
from tailrace.formats.rows import single, slices
from tailrace.formats.topics import Topic, legal, prefix_of
from tailrace.model.changes import TRANSACTIONS, Op
from tailrace.model.schema import Schema, TableId
from tailrace.model.stream import RECORDS, Registry, Strand, Stretch
from tailrace.model.style import Style

# By the scheme of the source's URL.
_CONNECTORS = {
    "mysql": MySql(),
    "mariadb": MariaDb(),
    "vitess": Vitess(),
    "postgres": Postgres(),
    "sqlserver": SqlServer(),
}
_OTHER = Connector()

_HEADERS = RECORDS.field("headers").type
_OTHER_KEY = pa.array(["__debezium.oldkey", "__debezium.newkey"])
_ONE = np.zeros(1, np.int64)


class _Columns:
    """Arrays by the names of the slots that they fill. Each is looked into only once."""

    def __init__(self, syntax: Syntax, arrays: Mapping[str, pa.Array]) -> None:
        self.arrays, self._syntax = arrays, syntax
        self._cells: dict[tuple[str, bool], Part] = {}

    def __call__(self, slot: Slot) -> Part:
        key = slot.name, slot.optional
        if key not in self._cells:
            self._cells[key] = self._syntax.cells(self.arrays[slot.name], slot.optional)
        return self._cells[key]


class _Shared:
    """What all strands of a stretch have in common."""

    def __init__(self, syntax: Syntax, stretch: Stretch) -> None:
        self.transactions, self.of = stretch.transactions, (stretch.kind, stretch.time)
        micros = commit_times(stretch.transactions, stretch.time)
        times = dict(zip(TIMES, map(pa.array, _units(micros)), strict=True))
        if stretch.times is not None:
            own = map(pa.array, _units(stretch.times.to_numpy()))
            times.update(zip((f"envelope.{name}" for name in TIMES), own, strict=True))
        self.columns = _Columns(syntax, _connector(stretch.kind).by_transaction(stretch) | times)
        self.times: dict[str, bytes | Part] = {
            f"envelope.{name}": syntax.present + syntax.number(time)
            for name, time in zip(TIMES, _units(stretch.time), strict=True)
            if stretch.times is None
        }

    def lookup(
        self, indexes: Numbers, own: _Columns, parts: Mapping[str, bytes | Part], slot: Slot
    ) -> bytes | Part:
        """For rows whose transactions are `indexes`."""
        if slot.name in parts:
            return parts[slot.name]
        return own(slot) if slot.name in own.arrays else Taken(self.columns(slot), indexes)


class Format:
    def __init__(self, style: Style, registry: Registry | None) -> None:
        self._style = style
        self._syntax = syntax = AVRO if style.avro else JSON
        self._converter = Converter(syntax, style.schemas, registry)
        self._letters, self._marks = (syntax.cells(pa.array(list(each)), False) for each in (LETTERS, MARKS))
        self._block, self._boundary_key, self._boundary = (
            Template(syntax, of, {name: Slot(name) for name, _ in of.fields})
            for of in (BLOCK, transactions.KEY, transactions.VALUE)
        )
        self._last: _Shared | None = None

    def changes(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterator[pa.Table]:
        style = self._style
        envelope = _envelope(style, stretch.kind, stretch.source, strand.table, strand.schema, topic)
        for start, images in slices(strand.images):
            numbers = strand.numbers(start, len(images))
            events = events_of(
                strand.schema, images, numbers, tombstones=style.tombstones, truncates=style.truncates
            )
            row = _Columns(self._syntax, envelope.values(images, numbers))
            key = partial(self._key, row)
            value = partial(self._value, row, events, self._about(stretch, strand, start, events))
            fields = [column.field for column in strand.schema.key_columns]
            yield ranked(
                len(events.images),
                topic=topic.name,
                key=_fitted(key, envelope, events.keys, self._lacking(envelope, row, events, fields))
                if fields
                else None,
                value=_fitted(value, envelope, events.values, self._lacking(envelope, row, events)),
                headers=_headers(envelope, row, events) if len(events.moved) else None,
                spread=spread(events.keys >= 0, strand.table),
                **events.columns(),
            )

    def announcement(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        connector, prefix = _connector(stretch.kind), prefix_of(self._style, stretch.source)
        if not (self._style.schema_topic and connector.announces):
            return ()
        unlogged = replace(stretch, transactions=pa.Table.from_pylist([{}], TRANSACTIONS))
        own = connector.by_image(unlogged, _ONE, pa.array(_ONE))
        own["snapshot"] = pa.array(["true" if strand.snapshot else "false"])
        lookup = partial(_Shared(self._syntax, unlogged).lookup, _ONE, _Columns(self._syntax, own), {})
        templates = announcements.templates(self._syntax, connector, prefix, strand, topic, stretch.time)
        key, value = (
            render(self._converter.message(template, f"{prefix}-{part}", lookup), _ONE)
            for part, template in zip(("key", "value"), templates, strict=True)
        )
        return [ranked(1, topic=prefix, key=key, value=value, spread=0, rank=0)]

    def boundaries(self, stretch: Stretch) -> Iterable[pa.Table]:
        if not (self._style.transaction_topic and any(len(strand.images) for strand in stretch.strands)):
            return ()
        shared, topic = self._shared(stretch), legal(f"{prefix_of(self._style, stretch.source)}.transaction")
        found = transactions.boundaries(_connector(stretch.kind), stretch, shared.columns.arrays["id"])
        if not (count := len(found.ranks)):
            return ()
        lookup = partial(shared.lookup, found.transactions, _Columns(self._syntax, found.columns), {})
        key, value = (
            render(self._converter.message(template, f"{topic}-{part}", lookup), np.arange(count))
            for part, template in (("key", self._boundary_key), ("value", self._boundary))
        )
        return [
            ranked(count, topic=topic, key=key, value=value, transaction=found.transactions, rank=found.ranks)
        ]

    def subjects(self, kind: str, table: TableId, schema: Schema, topic: Topic) -> dict[str, str]:
        envelope = _envelope(self._style, kind, "", table, schema, topic)
        key = {envelope.key_subject: envelope.key.avro_schema} if schema.key else {}
        return key | {envelope.value_subject: envelope.value.avro_schema}

    def _shared(self, stretch: Stretch) -> _Shared:
        last = self._last
        if not (
            last and last.transactions is stretch.transactions and last.of == (stretch.kind, stretch.time)
        ):
            last = self._last = _Shared(self._syntax, stretch)
        return last

    def _about(self, stretch: Stretch, strand: Strand, start: int, events: Events) -> Lookup:
        """Fills all of an envelope but its rows, for the images from `start`."""
        syntax, shared, count = self._syntax, self._shared(stretch), len(events.ops)
        places = single(strand.places.column(0)).slice(start, count)
        own = _connector(stretch.kind).by_image(stretch, events.transactions, places)
        parts: dict[str, bytes | Part] = {
            **shared.times,
            "envelope.op": Taken(self._letters, events.letters),
            "envelope.transaction": syntax.null,
            "snapshot": Taken(self._marks, _marks(strand, start, events)),
        }
        lookup = partial(shared.lookup, events.transactions, _Columns(syntax, own), parts)
        if self._style.transaction_topic:
            own["total_order"] = pa.array(places.to_numpy() + 1)
            own["data_collection_order"] = pa.array(
                strand.places.column(1).slice(start, count).to_numpy() + 1
            )
            logged = shared.columns.arrays["id"].is_valid().to_numpy(zero_copy_only=False)
            rows = np.where(logged[events.transactions], np.arange(count), -1)
            parts["envelope.transaction"] = Taken(self._block.fill(lookup, syntax.present), rows, syntax.null)
        return lookup

    def _key(self, row: _Columns, envelope: Envelope) -> Part:
        return self._converter.message(envelope.key, envelope.key_subject, row)

    def _value(self, row: _Columns, events: Events, about: Lookup, envelope: Envelope) -> Part:
        whole, null = envelope.row.fill(row, self._syntax.present), self._syntax.null
        rows = {
            "envelope.before": Taken(whole, events.befores, null),
            "envelope.after": Taken(whole, events.afters, null),
        }
        return self._converter.message(
            envelope.value, envelope.value_subject, lambda slot: rows.get(slot.name) or about(slot)
        )

    def _lacking(
        self, envelope: Envelope, row: _Columns, events: Events, key: Iterable[str] | None = None
    ) -> NDArray[np.bool_] | None:
        """By message, whether its `key`, or else its value, has NULL where a schema says that it cannot."""
        if not (self._style.avro or self._style.schemas):
            return None
        nulls = [
            row.arrays[field].is_null().to_numpy(zero_copy_only=False)
            for field in key or row.arrays
            if row.arrays[field].null_count and not envelope.types[field].optional
        ]
        if not nulls:
            return None
        lacks: NDArray[np.bool_] = np.append(np.any(nulls, axis=0), False)  # which is that of row -1
        if key:
            return lacks[events.keys]
        return (lacks[events.befores] | lacks[events.afters])[events.images]


def _connector(kind: str) -> Connector:
    return _CONNECTORS.get(kind, _OTHER)


@lru_cache(maxsize=16_384)
def _envelope(style: Style, kind: str, source: str, table: TableId, schema: Schema, topic: Topic) -> Envelope:
    return Envelope(style, _connector(kind), prefix_of(style, source), table, schema, topic)


def _units(micros: Any) -> tuple[Any, Any, Any]:
    return micros // 1000, micros, micros * 1000


def _fitted(
    make: Callable[[Envelope], Part], envelope: Envelope, rows: Numbers, loose: NDArray[np.bool_] | None
) -> pa.Array:
    if loose is None or not loose[rows >= 0].any():
        return render(make(envelope), rows)
    strict = render(make(envelope), np.where(loose, -1, rows))
    return pc.coalesce(strict, render(make(envelope.loosened), np.where(loose, rows, -1)))


def _marks(strand: Strand, start: int, events: Events) -> Numbers:
    """By image, its place in `MARKS`."""
    read = MARKS.index("true" if strand.snapshot else "incremental")
    marks = np.where(events.ops == int(Op.READ), read, MARKS.index("false"))
    if strand.opens and not start:
        marks[0] = MARKS.index("first_in_data_collection")
    if strand.closes and start + len(marks) == len(strand.images):
        marks[-1] = MARKS.index("last_in_data_collection")
    return marks


def _headers(envelope: Envelope, row: _Columns, events: Events) -> pa.Array:
    """Where a key changed, the messages under each of the two keys name the other."""
    others = np.full(len(events.ops), -1)
    others[events.moved], others[events.moved + 1] = events.moved + 1, events.moved
    others = others[events.images]
    has = others >= 0
    names = _OTHER_KEY.take((others > events.images)[has].view(np.int8))
    keys = render(envelope.header.fill(_Columns(JSON, row.arrays)), others[has])
    headers = pa.StructArray.from_arrays([names, keys], fields=list(_HEADERS.value_type))
    return pa.ListArray.from_arrays(np.append(0, has.cumsum()).astype(np.int32), headers, mask=pa.array(~has))
