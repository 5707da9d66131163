"""Flat messages: a row's columns and a flag that says whether it is gone, under the row's key."""

from __future__ import annotations

import json
from collections.abc import Iterable, Iterator
from functools import lru_cache

import pyarrow as pa

from tailrace.formats import _avro, _json, avro
from tailrace.formats._parts import Joined, Part, Taken, Verbatim, render
from tailrace.formats.encoder import ranked
from tailrace.formats.events import LETTERS, commit_times, events_of, spread
from tailrace.formats.rows import avro_cells, avro_fields, json_members, slices
from tailrace.formats.topics import Topic
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import Refused, Registry, Strand, Stretch
from tailrace.model.style import Style

_ADDED = {"__deleted": "boolean", "__op": "string", "__id": "long", "__ts_ms": "long"}
_TABLE = "__table"  # where tables share a topic, and so their keys must be told apart
_DELETED = [op in (Op.DELETE, Op.TRUNCATE) for op in sorted(Op)]
_JSON_FLAGS = [
    f',"__deleted":{json.dumps(gone)},"__op":"{op}","__id":'.encode()
    for gone, op in zip(_DELETED, LETTERS, strict=True)
]
_AVRO_FLAGS = [bytes([gone]) + avro.string(op) for gone, op in zip(_DELETED, LETTERS, strict=True)]


class Format:
    def __init__(self, style: Style, registry: Registry | None) -> None:
        self._style, self._registry = style, registry
        self._flags = Verbatim(pa.array(_AVRO_FLAGS if style.avro else _JSON_FLAGS))

    def changes(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterator[pa.Table]:
        schema, style = strand.schema, self._style
        _check(schema, topic.mixed)
        times = commit_times(stretch.transactions, stretch.time)
        for start, images in slices(strand.images):
            events = events_of(
                schema,
                images,
                strand.numbers(start, len(images)),
                tombstones=style.tombstones and bool(schema.key),
                truncates=style.truncates,
                split=not schema.key,
            )
            numbers, millis = (
                _avro.Cells(pa.array(each), False) if style.avro else _json.Cells(pa.array(each))
                for each in (events.numbers, times[events.transactions] // 1000)
            )
            added = Joined(
                [Taken(self._flags, events.letters), numbers, b"" if style.avro else b',"__ts_ms":', millis]
            )
            key = self._message("key", schema, images, topic, b"") if schema.key else None
            yield ranked(
                len(events.images),
                topic=topic.name,
                key=None if key is None else render(key, events.keys),
                value=render(self._message("value", schema, images, topic, added), events.values),
                spread=spread(events.keys >= 0, strand.table),
                **events.columns(),
            )

    def announcement(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        return ()

    def boundaries(self, stretch: Stretch) -> Iterable[pa.Table]:
        return ()

    def subjects(self, kind: str, table: TableId, schema: Schema, topic: Topic) -> dict[str, str]:
        _check(schema, topic.mixed)
        return dict(_subject(part, schema, topic) for part in ("key", "value")[not schema.key :])

    def _message(
        self, part: str, schema: Schema, images: pa.Table, topic: Topic, added: bytes | Part
    ) -> Part:
        columns = _columns(part, schema)
        if not self._style.avro:
            table = f',"{_TABLE}":"{topic.own}"'.encode() if topic.mixed else b""
            return Joined([b"{", *json_members(columns, images), table, added, b"}"])
        assert self._registry is not None
        frame = avro.frame(self._registry.id(*_subject(part, schema, topic)))
        table = avro.string(topic.own) if topic.mixed else b""
        return Joined([frame, *avro_cells(columns, images), table, added])


def _columns(part: str, schema: Schema) -> tuple[Column, ...]:
    return schema.key_columns if part == "key" else schema.columns


@lru_cache(maxsize=4096)
def _check(schema: Schema, mixed: bool) -> None:
    if not schema.columns:
        raise Refused("it has no columns, so it has no flat rows", "Leave the table out.")
    for column in schema.columns:
        if {column.name.lower(), avro.name(column.name)} & {*_ADDED, *[_TABLE] * mixed}:
            raise Refused(
                f"its column {column.name} is named like a field that the flat format adds",
                "Rename the column, or use another format.",
            )


@lru_cache(maxsize=16_384)
def _subject(part: str, schema: Schema, topic: Topic) -> tuple[str, str]:
    fields = dict(zip(schema.columns, avro_fields(schema), strict=True))
    added = ({_TABLE: "string"} if topic.mixed else {}) | (_ADDED if part == "value" else {})
    name = avro.full_name(f"{topic.stem}.{part.title()}")
    record = avro.record(
        name,
        [
            *(fields[column] for column in _columns(part, schema)),
            *({"name": field, "type": kind} for field, kind in added.items()),
        ],
    )
    return topic.subject(part, name), avro.text(record)
