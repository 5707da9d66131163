"""From a stretch of changes to its messages, in any format but the differential one."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from importlib import import_module
from typing import Protocol

import numpy as np
import pyarrow as pa

from tailrace.formats.topics import Topic, blaming, routed_schema, routed_strand, topic_of
from tailrace.model.schema import Schema, TableId
from tailrace.model.stream import RECORDS, Messages, Registry, Strand, Stretch
from tailrace.model.style import Style

# An image's `order` is multiplied by this, so that several messages can stand before, at and after it.
RANKS = 8
RANKED = RECORDS.append(pa.field("rank", pa.int64()))


class Format(Protocol):
    """`Format(style, registry)` in the module named like the family. Equal input gives equal bytes.

    Each method gives records made by `ranked`. Strands have the columns that their routes add.
    """

    def changes(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        """The messages of a strand that has images."""

    def announcement(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        """Those of a strand that `announces`. They come before its changes, whatever their ranks."""

    def boundaries(self, stretch: Stretch) -> Iterable[pa.Table]:
        """Those that say where transactions begin and end."""

    def subjects(self, kind: str, table: TableId, schema: Schema, topic: Topic) -> dict[str, str]:
        """By subject, the Avro schemas of a table's changes. Registers nothing."""


def ranked(count: int, **columns: object) -> pa.Table:
    """`count` records of `RANKED`. A column is an array or one value for all, and NULL if it is left out."""

    def array(field: pa.Field) -> pa.Array | pa.ChunkedArray:
        given = columns.get(field.name)
        if isinstance(given, pa.Array | pa.ChunkedArray):
            return given if given.type == field.type else given.cast(field.type)
        if isinstance(given, np.ndarray | list):
            return pa.array(given, field.type)
        return (
            pa.nulls(count, field.type) if given is None else pa.repeat(pa.scalar(given, field.type), count)
        )

    return pa.Table.from_arrays([array(field) for field in RANKED], schema=RANKED)


class Encoder:
    def __init__(self, style: Style, registry: Registry | None = None) -> None:
        self._style = style
        self._format: Format | None = (
            import_module(f"tailrace.formats.{style.family}").Format(style, registry)
            if style.format
            else None
        )

    def encode(self, stretch: Stretch, *, changes: bool = True, others: bool = True) -> Messages:
        """`others` are the messages of the schema and transaction topics. A `Refused` names its table."""
        if self._format is None:
            return Messages(RECORDS.empty_table(), stretch.time, stretch)
        first: list[pa.Table] = []
        rest = list(self._format.boundaries(stretch)) if others else []
        for index, strand in enumerate(stretch.strands):
            topic = topic_of(self._style, stretch.source, strand.table)
            with blaming(stretch, strand, topic):
                strand = routed_strand(strand, topic)
                if others and strand.announces:
                    first += _of_strand(self._format.announcement(stretch, strand, topic), index)
                if changes and len(strand.images):
                    rest += _of_strand(self._format.changes(stretch, strand, topic), index)
        records = pa.concat_tables([RANKED.empty_table(), *rest])
        ranks = records["rank"].to_numpy()
        if np.any(ranks[1:] < ranks[:-1]):
            records = records.take(np.argsort(ranks, kind="stable"))
        return Messages(pa.concat_tables([*first, records]).drop_columns("rank"), stretch.time, stretch)

    def subjects(self, source: str, kind: str, table: TableId, schema: Schema) -> dict[str, str]:
        assert self._format is not None
        topic = topic_of(self._style, source, table)
        return self._format.subjects(kind, table, routed_schema(schema, topic.tenancy), topic)


def _of_strand(batches: Iterable[pa.Table], index: int) -> Iterator[pa.Table]:
    at = RANKED.get_field_index("strand")
    for records in batches:
        yield records.set_column(at, "strand", pa.repeat(pa.scalar(index, pa.int32()), len(records)))
