"""A stretch's changes in source order, kept as Arrow and made into Python objects a block at a time."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from tailrace.formats.topics import Topic
from tailrace.formats.typed import OP_NAMES, ends_of, routed_strands
from tailrace.model.changes import Op
from tailrace.model.producer import Change, Message
from tailrace.model.stream import Messages, Strand
from tailrace.model.style import Style

BLOCK = 1024
_STRAND, _FIRST, _LAST, _OP, _TRANSACTION, _ORDER = range(6)
_OP_NAMES: dict[int, Any] = {int(op): name for op, name in OP_NAMES.items()}

Row = tuple[Any, ...]
# A change's strand, number, op, row before, row after and records. Nothing here is the user's to alter.
Raw = tuple[int, int, str, Row | None, Row | None, list[Row]]


class _Source:
    """What all changes of a strand have in common."""

    def __init__(self, track: str, topic: Topic, strand: Strand) -> None:
        self.strand, self.topic, self.table = strand, topic.name, str(strand.table)
        self.prefix = f"{track}:{self.table}:"
        self.names = [column.name for column in strand.schema.columns]
        self.key = [column.name for column in strand.schema.key_columns]
        self.tenancy = dict(zip(topic.tenancy, topic.values, strict=True))
        self.lists = [column.name for column in strand.schema.columns if pa.types.is_list(column.arrow)]

    def row(self, values: Row) -> dict[str, Any]:
        row = dict(zip(self.names, values, strict=True))
        for name in self.lists:
            row[name] = row[name] and list(row[name])
        return row


@dataclass(frozen=True, slots=True)
class Span:
    """One transaction's share of a run."""

    transaction: int
    changes: range
    records: range


class Run:
    def __init__(self, messages: Messages, style: Style) -> None:
        stretch = messages.stretch
        assert stretch is not None
        self.sources: dict[int, _Source] = {}
        parts = [np.empty((0, 6), np.int64)]
        for index, topic, strand in routed_strands(style, stretch):
            self.sources[index] = _Source(stretch.track, topic, strand)
            first, last = ends_of(strand.images)
            meta = [strand.images[name].to_numpy()[last] for name in ("op", "transaction", "order")]
            parts.append(np.column_stack([np.full(len(last), index), first, last, *meta]))
        changes = np.concatenate(parts)
        self._changes = changes[np.argsort(changes[:, _ORDER], kind="stable")]
        self._records = messages.records
        self._of_changes, self._starts = self._records_of_changes()

    @property
    def size(self) -> int:
        images = sum(source.strand.images.nbytes for source in self.sources.values())
        return int(images + self._changes.nbytes + self._records.nbytes)

    def spans(self) -> list[Span]:
        """A message of no transaction, such as an announcement, goes with the next, or else the last."""
        of_changes = self._changes[:, _TRANSACTION]
        given = self._records["transaction"].fill_null(-1).to_numpy()
        found = np.union1d(of_changes, given[given >= 0])
        if not len(found):
            return [Span(0, range(0), range(len(given)))] if len(given) else []
        of_records = np.minimum.accumulate(np.where(given < 0, found[-1], given)[::-1])[::-1]
        changes, records = (
            [0, *np.searchsorted(of, found, "right").tolist()] for of in (of_changes, of_records)
        )
        return [
            Span(transaction, range(changes[i], changes[i + 1]), range(records[i], records[i + 1]))
            for i, transaction in enumerate(found.tolist())
        ]

    def raw_changes(self, block: int) -> list[Raw]:
        changes = self._changes[block * BLOCK :][:BLOCK]
        rows = {}
        for index in np.unique(changes[:, _STRAND]).tolist():
            own, strand = changes[changes[:, _STRAND] == index], self.sources[index].strand
            start, stop = int(own[0, _FIRST]), int(own[-1, _LAST]) + 1
            images = strand.images.slice(start, stop - start)
            columns = [_values(images[column.field]) for column in strand.schema.columns]
            rows[index] = (
                strand.numbers(start, stop - start).tolist(),
                start,
                list(zip(*columns, strict=True)),
            )
        starts = self._starts[block * BLOCK :][: BLOCK + 1]
        records = _raw_records(self._records.take(self._of_changes[starts[0] : starts[-1]]))
        ends = (starts - starts[0]).tolist()
        made: list[Raw] = []
        for i, (index, first, last, op, _, _) in enumerate(changes.tolist()):
            numbers, start, values = rows[index]
            before = values[first - start] if op in (Op.AFTER, Op.DELETE) else None
            after = values[last - start] if op > 0 else None
            made.append(
                (index, numbers[first - start], _OP_NAMES[op], before, after, records[ends[i] : ends[i + 1]])
            )
        return made

    def raw_records(self, block: int) -> list[Row]:
        return _raw_records(self._records.slice(block * BLOCK, BLOCK))

    def changes(self, raw: Sequence[Raw]) -> Iterator[Change]:
        for index, number, op, old, new, records in raw:
            source = self.sources[index]
            before = None if old is None else source.row(old)
            after = None if new is None else source.row(new)
            row = after or before
            key = {name: row[name] for name in source.key} if row else dict(source.tenancy)
            yield Change(
                id=f"{source.prefix}{number}",
                number=number,
                table=source.table,
                database=source.strand.table.database,
                table_name=source.strand.table.name,
                topic=source.topic,
                op=op,  # type: ignore[arg-type]
                key=key or None,
                before=before,
                after=after,
                messages=tuple(map(message, records)),
            )

    def _records_of_changes(self) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
        """The rows of the records that are changes', by change; and where each change's start."""
        strands, numbers = (self._records[name].fill_null(-1).to_numpy() for name in ("strand", "number"))
        rows = np.flatnonzero((strands >= 0) & (numbers >= 0))
        firsts = np.zeros(max(self.sources, default=0) + 1, np.int64)
        firsts[list(self.sources)] = [source.strand.number for source in self.sources.values()]
        images = (numbers[rows] - firsts[strands[rows]]) // 2
        for source in self.sources.values():
            if source.strand.sparse:  # alone in its stretch
                images = np.searchsorted(source.strand.numbers(), numbers[rows])
        wanted = strands[rows].astype(np.int64) << 32 | images
        known = self._changes[:, _STRAND] << 32 | self._changes[:, _FIRST]
        by_image = np.argsort(known)
        owners = by_image[np.searchsorted(known[by_image], wanted, "right") - 1]
        by_owner = np.argsort(owners, kind="stable")
        return rows[by_owner], np.searchsorted(owners[by_owner], np.arange(len(known) + 1))


def message(record: Row) -> Message:
    topic, key, value, headers = record
    return Message(topic=topic, key=key, value=value, headers={h["key"]: h["value"] for h in headers or ()})


def _raw_records(records: pa.Table) -> list[Row]:
    return list(
        zip(*(records[name].to_pylist() for name in ("topic", "key", "value", "headers")), strict=True)
    )


def _values(column: pa.ChunkedArray) -> list[Any]:
    try:
        return list(column.to_pylist())
    except (OverflowError, ValueError):
        return [_value(scalar) for scalar in column]


def _value(scalar: pa.Scalar) -> Any:
    """A date or a time outside Python's years is text."""
    if pa.types.is_list(scalar.type) and scalar.is_valid:
        return [_value(item) for item in scalar.values]
    try:
        return scalar.as_py()
    except (OverflowError, ValueError):
        is_date = pa.types.is_date(scalar.type)
        text = str(np.datetime64(scalar.value, "D" if is_date else "us"))
        return text if is_date or not scalar.type.tz else f"{text}Z"
