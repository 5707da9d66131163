"""Rows of an outbox table as domain events, which is what Debezium's event router makes of them."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable, Iterator, Sequence

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.formats import _json
from tailrace.formats._parts import Joined, Part, Verbatim, render
from tailrace.formats.encoder import RANKS, ranked
from tailrace.formats.events import spread
from tailrace.formats.rows import json_cells, single, slices
from tailrace.formats.topics import Topic
from tailrace.model.changes import Op
from tailrace.model.outbox import PLACEHOLDER, Outbox
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import RECORDS, Refused, Registry, Strand, Stretch
from tailrace.model.style import Style

_BINARY = pa.large_binary()
_HEADERS = RECORDS.field("headers").type
_LEGAL = r"^[A-Za-z0-9._-]{1,249}$"
_SHOWN = 60  # characters of a value in an error


class Format:
    """Under `outbox-json` the key is JSON, and the value is the whole event, for outlets with no headers."""

    def __init__(self, style: Style, registry: Registry | None) -> None:
        assert style.outbox is not None
        self._outbox, self._as_json = style.outbox, style.format == "outbox-json"

    def changes(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterator[pa.Table]:
        outbox, schema = self._outbox, strand.schema
        if not outbox.covers(strand.table) or (strand.snapshot and outbox.snapshots == "none"):
            return
        if strand.rereads and outbox.snapshots == "first":
            raise Refused(
                "this outbox was read again in full, so its rows may be events that were sent before",
                "Under 'outbox', set 'snapshots: all' to send them again, or 'none' to leave them out.",
            )
        for start, images in slices(strand.images):
            if not len(rows := events_among(images)):
                continue
            numbers, events = strand.numbers(start, len(images))[rows], images.take(rows)
            try:
                columns = self._columns(schema, events)
            except Refused as error:  # it has an event's place for a number
                raise Refused(error.cause, error.remedy, number=int(numbers[error.number])) from None
            keyed = events[_column(schema, outbox.key, "key").field].is_valid().to_numpy()
            yield ranked(
                len(rows),
                **columns,
                spread=spread(keyed, strand.table),
                number=numbers,
                transaction=events["transaction"],
                rank=events["order"].to_numpy() * RANKS,
            )

    def announcement(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        return ()

    def boundaries(self, stretch: Stretch) -> Iterable[pa.Table]:
        return ()

    def subjects(self, kind: str, table: TableId, schema: Schema, topic: Topic) -> dict[str, str]:
        return {}

    def _columns(self, schema: Schema, events: pa.Table) -> dict[str, pa.Array]:
        outbox, rows = self._outbox, np.arange(len(events))
        key, payload = _column(schema, outbox.key, "key"), _column(schema, outbox.payload, "payload")
        headers = [(name, _column(schema, column, "headers")) for name, column in outbox.headers]
        envelope = [(name, _column(schema, column, "envelope")) for name, column in outbox.envelope]
        topics = topics_of(outbox, schema, events)
        if topics.null_count:
            raise _no_topic(outbox, schema, events, pc.index(topics.is_null(), True).as_py())

        def members(columns: Sequence[tuple[str, Column]]) -> list[tuple[str, Part]]:
            return [(name, json_cells(column, events)) for name, column in columns]

        def body() -> list[tuple[str, Part]]:
            return [("payload", _expanded(payload, events)), *members(envelope)]

        if self._as_json:
            about = [("topic", _json.Cells(topics)), *members([("key", key)])]
            whole = _object([*about, ("headers", _object(members(headers))), *body()])
            return {
                "topic": topics,
                "key": render(json_cells(key, events), rows),
                "value": render(whole, rows),
            }
        return {
            "topic": topics,
            "key": _raw(key, events),
            "value": render(_object(body()), rows) if envelope else _raw(payload, events),
            "headers": _headers([name for name, _ in headers], [_text(c, events) for _, c in headers]),
        }


def events_among(images: pa.Table) -> NDArray[np.int64]:
    return np.flatnonzero(np.isin(images["op"].to_numpy(), (Op.INSERT, Op.READ)))


def routing_columns(outbox: Outbox, schema: Schema) -> list[Column]:
    return [_column(schema, name, "topic") for name in dict.fromkeys(PLACEHOLDER.findall(outbox.topic))]


def topics_of(outbox: Outbox, schema: Schema, events: pa.Table) -> pa.Array:
    """NULL where the name is none that Kafka allows. To make it one would mix unlike events."""
    pieces = [
        _text(_column(schema, piece, "topic"), events).cast(pa.string())
        if index % 2
        else pa.repeat(piece, len(events))
        for index, piece in enumerate(PLACEHOLDER.split(outbox.topic))
    ]
    names = pc.binary_join_element_wise(*pieces, "")
    legal = pc.and_(pc.match_substring_regex(names, _LEGAL), pc.match_substring_regex(names, "[^.]"))
    return pc.if_else(legal, names, None)


def _no_topic(outbox: Outbox, schema: Schema, events: pa.Table, row: int) -> Refused:
    def shown(column: Column) -> str:
        value = _text(column, events.slice(row, 1))[0].as_py()
        return f"{column.name} = {'NULL' if value is None else repr(value.decode()[:_SHOWN])}"

    values = " and ".join(map(shown, routing_columns(outbox, schema)))
    return Refused(
        f"an event has {values}, and a topic's name has only up to 249 of A-Z a-z 0-9 . _ -",
        "Under 'outbox', give a 'topic' that suits it, such as a fixed one, until the event has been sent.",
        number=row,
    )


def _column(schema: Schema, name: str, key: str) -> Column:
    if found := next((column for column in schema.columns if column.name == name), None):
        return found
    raise Refused(
        f"this outbox has no column {name}",
        f"Under 'outbox', set '{key}'. Its columns: {', '.join(column.name for column in schema.columns)}.",
    )


def _raw(column: Column, events: pa.Table) -> pa.Array:
    return single(events[column.field]) if column.type == "binary" else _text(column, events)


def _text(column: Column, events: pa.Table) -> pa.Array:
    """In UTF-8. What is not text is spelled as in JSON, with no quotes."""
    values = single(events[column.field])
    if column.type == "string":
        return values.cast(_BINARY)
    rows = np.where(values.is_valid().to_numpy(zero_copy_only=False), np.arange(len(values)), -1)
    return pc.replace_substring_regex(render(json_cells(column, events), rows), '^"|"$', "")


def _expanded(column: Column, events: pa.Table) -> Part:
    """Text that holds a JSON object or array is embedded. Any other is a string."""
    if column.type != "string":
        return json_cells(column, events)
    texts, rows = single(events[column.field]), np.arange(len(events))
    embedded = pa.array([_is_document(text) for text in texts.to_pylist()], pa.bool_())
    forms = (render(_json.Cells(texts, "json"), rows), render(_json.Cells(texts), rows))
    return Verbatim(pc.if_else(embedded, *forms))


def _is_document(text: str | None) -> bool:
    if text is None or not re.match(r"\s*[\[{]", text):
        return False
    try:
        json.loads(text, parse_int=str, parse_constant=int)  # `int` refuses NaN, as JSON does
    except (ValueError, RecursionError):
        return False
    return True


def _object(members: Sequence[tuple[str, Part]]) -> Part:
    pieces: list[bytes | Part] = []
    for name, part in members:
        pieces += [f"{',' if pieces else '{'}{json.dumps(name, ensure_ascii=False)}:".encode(), part]
    return Joined([*pieces, b"}"])


def _headers(names: Sequence[str], values: Sequence[pa.Array]) -> pa.Array:
    count, width = len(values[0]), len(names)
    by_event = np.arange(count * width).reshape(width, count).T.ravel()
    pairs = [pa.array(names).take(by_event // count), pa.concat_arrays(values).take(by_event)]
    offsets = pa.array(np.arange(count + 1) * width, pa.int32())
    return pa.ListArray.from_arrays(offsets, pa.StructArray.from_arrays(pairs, ["key", "value"]), _HEADERS)
