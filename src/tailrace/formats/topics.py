"""Which topic a table's messages go to, and what its route adds to its rows."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import lru_cache

import pyarrow as pa

from tailrace.model.changes import META, batch_schema
from tailrace.model.names import source_of
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import Refused, Strand, Stretch
from tailrace.model.style import Style

_LONGEST = 249


@dataclass(frozen=True, slots=True)
class Topic:
    name: str
    own: str  # what it would be with no route
    mixed: bool = False  # unlike tables may share it
    tenancy: tuple[str, ...] = ()  # leading key columns, which have `values`
    values: tuple[str, ...] = ()
    keep_removed: bool = False
    wanted: str = ""  # its name before that was made legal
    named: bool = False  # its schemas are named after `own` in any case

    @property
    def stem(self) -> str:
        """What the names of the table's schemas start with."""
        return self.own if self.mixed or self.named else self.name

    def subject(self, part: str, record: str) -> str:
        """In a schema registry, for a `key` or a `value`. Unlike tables cannot be versions of one."""
        return f"{self.name}-{record}" if self.mixed else f"{self.name}-{part}"


def legal(name: str) -> str:
    """As Kafka allows it. Files are named like this too."""
    name = re.sub(r"[^A-Za-z0-9._-]", "_", name)[:_LONGEST]
    return name if name.strip(".") else name.replace(".", "_") or "_"


def prefix_of(style: Style, source: str) -> str:
    return legal(style.topic_prefix or source)


@lru_cache(maxsize=65_536)
def topic_of(style: Style, source: str, table: TableId) -> Topic:
    topic = _routed(style, source, table)
    if style.schema_prefix and (found := Route("*", style.schema_prefix).apply(source, table)):
        return replace(topic, own=legal(style.schema_prefix.format_map(found[0])), named=True)
    return topic


def _routed(style: Style, source: str, table: TableId) -> Topic:
    own = legal(wanted := f"{prefix_of(style, source)}.{table}")
    if style.outbox:  # each event has its own
        return Topic(style.outbox.topic, own, mixed=True)
    for route in style.routes:
        if (found := route.apply(source, table)) is not None:
            name, left = route.to.format_map(found[0]), found[1]
            mixed = route.mixes or sum(other.to == route.to for other in style.routes) > 1
            return Topic(legal(name), own, mixed, tuple(left), tuple(left.values()), route.keep_removed, name)
    return Topic(style.topic, own, mixed=True) if style.topic else Topic(own, own, wanted=wanted)


def clashes(
    style: Style, tables: Iterable[tuple[str, TableId]], owners: dict[str, tuple[str, TableId]] | None = None
) -> Iterator[tuple[tuple[str, TableId], str]]:
    """Those of the tables, each with its source or track, that meet an earlier one in a topic by accident.

    `owners` carries the earlier ones from call to call.
    """
    owners = {} if owners is None else owners
    for track, table in tables:
        topic = topic_of(style, source_of(track), table)
        wanted, owner = owners.setdefault(topic.name, (topic.wanted, table))
        if wanted != topic.wanted and not topic.mixed:
            yield (track, table), f"the names of {owner} and {table} both become the topic {topic.name}"


@lru_cache(maxsize=4096)
def routed_schema(schema: Schema, tenancy: tuple[str, ...]) -> Schema:
    if not tenancy:
        return schema
    for column in schema.columns:
        if column.name.lower() in map(str.lower, tenancy):
            raise Refused(
                f"its column {column.name} is named like a placeholder of its route",
                "Rename the placeholder.",
            )
    added = [
        Column(name, "string", "text", False, id=schema.last_id + i) for i, name in enumerate(tenancy, 1)
    ]
    key = (*(column.id for column in added), *schema.key) if schema.key else ()
    return replace(schema, columns=(*added, *schema.columns), key=key, last_id=added[-1].id)


def routed_images(images: pa.Table, schema: Schema, topic: Topic) -> pa.Table:
    """Images of `schema` as those of its `routed_schema`."""
    if not topic.tenancy:
        return images
    added = [pa.repeat(value, len(images)) for value in topic.values]
    columns = [*images.columns[: len(META)], *added, *images.columns[len(META) :]]
    return pa.Table.from_arrays(columns, schema=batch_schema(routed_schema(schema, topic.tenancy)))


def routed_strand(strand: Strand, topic: Topic) -> Strand:
    if not topic.tenancy:
        return strand
    images = routed_images(strand.images, strand.schema, topic)
    return replace(strand, schema=routed_schema(strand.schema, topic.tenancy), images=images)


@contextmanager
def blaming(stretch: Stretch, strand: Strand, topic: Topic) -> Iterator[None]:
    """A `Refused` comes out with the strand's table, and a number no lower than the strand's."""
    try:
        yield
    except Refused as error:
        number = max(strand.number, error.number)
        raise Refused(error.cause, error.remedy, topic.name, stretch.track, strand.table, number) from None
