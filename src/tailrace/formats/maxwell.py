"""Maxwell's JSON row messages, with its keys and partitions. docs/formats.md lists where they differ."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.formats._json import Cells, objects
from tailrace.formats.encoder import RANKS, ranked
from tailrace.formats.lines import offsets_of
from tailrace.formats.rows import single
from tailrace.formats.topics import Topic
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.stream import Registry, Strand, Stretch
from tailrace.model.style import Style

_TEXT = pa.large_string()
_TYPES = {Op.INSERT: "insert", Op.AFTER: "update", Op.DELETE: "delete", Op.READ: "bootstrap-insert"}
_SPATIAL = re.compile(r"(multi)?(point|linestring|polygon)|geom(etry)?(collection)?")
_IMAGES_AT_ONCE = 8192  # keeps the text in the cache
_XID = pa.array(["", ',"xid":'], _TEXT)
_PLACE = pa.array(["", ',"xoffset":', ',"commit":true'], _TEXT)
_OLD = pa.array(["", ',"old":'], _TEXT)
_NULL_IS_EMPTY = pc.JoinOptions("replace", "")
_HEX = np.frombuffer(b"0123456789abcdef", np.uint8)


class Format:
    def __init__(self, style: Style, registry: Registry | None = None) -> None:
        self._by = style.partition_by

    def changes(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterator[pa.Table]:
        ops, orders = strand.images["op"].to_numpy(), strand.images["order"].to_numpy()
        if np.any((ops == Op.BEFORE) & (np.append(ops[1:], 0) != Op.AFTER)):
            raise ValueError("an update's images must be adjacent")
        if strand.opens:
            yield self._marker(stretch, strand, topic, "start", int(orders[0]))
        start = 0
        while start < len(ops):
            end = min(start + _IMAGES_AT_ONCE, len(ops))
            end += int(ops[end - 1] == Op.BEFORE)
            yield self._rows(stretch, strand, topic, start, ops[start:end], orders[start:end])
            start = end
        if strand.closes:
            yield self._marker(stretch, strand, topic, "complete", int(orders[-1]))

    def announcement(self, stretch: Stretch, strand: Strand, topic: Topic) -> Iterable[pa.Table]:
        return ()

    def boundaries(self, stretch: Stretch) -> Iterable[pa.Table]:
        return ()

    def subjects(self, kind: str, table: TableId, schema: Schema, topic: Topic) -> dict[str, str]:
        return {}

    def _rows(
        self,
        stretch: Stretch,
        strand: Strand,
        topic: Topic,
        start: int,
        ops: NDArray[np.int8],
        orders: NDArray[np.int64],
    ) -> pa.Table:
        images, table = strand.images.slice(start, len(ops)), strand.table
        rows = np.flatnonzero((ops != Op.BEFORE) & (ops != Op.TRUNCATE))
        earlier = rows - (ops[rows] == Op.AFTER)
        numbers, at = strand.numbers(start, len(ops))[earlier], pa.array(rows)
        columns = {c.id: single(images[c.field]) for c in strand.schema.columns}
        cells = {c.id: _cells(c, columns[c.id], stretch.kind) for c in strand.schema.columns}
        members = [(c.name, cells[c.id]) for c in strand.schema.columns]

        indexes = single(images["transaction"]).take(at)
        micros = single(stretch.transactions["commit_time"]).take(indexes).view(pa.int64())
        parts = [_openings(table).take(ops[rows] - Op.DELETE), _text(micros.to_numpy() // 1_000_000)]
        xids = None
        if not strand.snapshot:
            if "xid" in stretch.transactions.schema.names:
                xids = single(stretch.transactions["xid"]).take(indexes).cast(_TEXT)
                parts += [_XID.take(xids.is_valid().cast(pa.int8())), xids]
            places = strand.row_places or strand.places
            place, last = (places[name].to_numpy()[start + rows] for name in ("place", "last"))
            parts += [_PLACE.take(last + 1), _text(place, absent=last)]
        parts += [',"data":', objects(members, at)]
        if np.any(earlier != rows):
            # Any other row is compared with itself, so it too has no changed column.
            old = objects(members, pa.array(earlier), unlike=at)
            changed = pc.binary_length(old).to_numpy() > len("{}")
            parts += [_OLD.take(changed.view(np.int8)), pc.if_else(changed, old, _scalar(""))]

        key = strand.schema.key_columns
        if key:
            keys = objects([(f"pk.{c.name.lower()}", cells[c.id]) for c in key], at)
            keys = pc.binary_replace_slice(keys, 0, 1, f"{_names(table)},")
        else:
            keys = _unique_keys(stretch, table, numbers)

        spread: int | NDArray[np.int64]
        if self._by == "primary_key" and key:
            whole = _join(*(_as_java_prints(c, columns[c.id], cells[c.id], at) for c in key))
            spread = np.where(pc.binary_length(whole).to_numpy(), _spreads(whole), _spread("None"))
        elif self._by == "transaction_id" and not strand.snapshot:
            ids = single(stretch.transactions["id"]).take(indexes).cast(_TEXT)
            spread = _spreads(pc.coalesce(ids if xids is None else xids, ids, _scalar("null")))
        else:
            spread = self._same_spread(table)
        return ranked(
            len(rows),
            topic=topic.name,
            key=keys,
            value=_join(*parts, "}"),
            spread=spread,
            number=numbers,
            transaction=indexes,
            rank=orders[rows] * RANKS,
        )

    def _marker(self, stretch: Stretch, strand: Strand, topic: Topic, edge: str, order: int) -> pa.Table:
        table, opens = strand.table, edge == "start"
        # Maxwell gives only the first marker the key's columns, which it has no values for.
        nulls = {f"pk.{c.name.lower()}": None for c in strand.schema.key_columns if opens}
        if nulls:
            key = pa.array([f"{_names(table)},{_json(nulls)[1:]}"])
        else:
            key = _unique_keys(stretch, table, np.array([strand.number]), edge)
        value = f'{_opening(table, f"bootstrap-{edge}")}{stretch.time // 1_000_000},"data":{{}}}}'
        return ranked(
            1,
            topic=topic.name,
            key=key,
            value=value.encode(),
            spread=_spread("None") if nulls and self._by == "primary_key" else self._same_spread(table),
            rank=order * RANKS + (-1 if opens else 1),
        )

    def _same_spread(self, table: TableId) -> int:
        """Of a message with no key, or no transaction, to go by."""
        words = {"database": table.namespace, "table": table.name, "transaction_id": "null"}
        return _spread(words.get(self._by, table.namespace + table.name))


def _json(value: object) -> str:
    return json.dumps(value, ensure_ascii=False, separators=(",", ":"))


@lru_cache(maxsize=16_384)
def _names(table: TableId) -> str:
    return f'{{"database":{_json(table.namespace)},"table":{_json(table.name)}'


def _opening(table: TableId, kind: str) -> str:
    return f'{_names(table)},"type":"{kind}","ts":'


@lru_cache(maxsize=16_384)
def _openings(table: TableId) -> pa.Array:
    return pa.array([_opening(table, _TYPES.get(op, "")) for op in sorted(Op)], _TEXT)


@lru_cache(maxsize=256)
def _scalar(text: str) -> pa.Scalar:
    return pa.scalar(text, _TEXT)


def _join(*parts: str | pa.Array) -> pa.Array:
    given = [_scalar(part) if isinstance(part, str) else part for part in (*parts, "")]
    return pc.call_function("binary_join_element_wise", given, _NULL_IS_EMPTY)


def _text(numbers: NDArray[np.int64], absent: NDArray[np.bool_] | None = None) -> pa.Array:
    return pa.array(numbers, mask=absent).cast(_TEXT)


def _cells(column: Column, values: pa.Array, kind: str) -> Cells:
    style, digits = _style(column.source_type)
    if (kind, column.source_type) == ("sqlserver", "datetime"):  # unlike MySQL's, it has a fraction
        digits = 3
    if style == "enum":  # the empty label is MySQL's mark for an invalid one
        return Cells(pc.if_else(pc.equal(values, ""), None, values) if column.type == "string" else values)
    return Cells(values, style, digits)  # type: ignore[arg-type]


@lru_cache(maxsize=4096)
def _style(source_type: str) -> tuple[str, int]:
    spelled = source_type.lower()
    name, size = re.findall(r"^(\w*)(?:\((\d+))?", spelled)[0]
    digits = int(size or (6 if "time zone" in spelled else 0))  # PostgreSQL's default, or MySQL's
    if name == "enum" and not re.search(r"[(,]''[,)]", spelled):
        return "enum", 0
    if name in ("decimal", "numeric"):
        return "number", 0
    if name in ("json", "jsonb"):
        return "json", 0
    if spelled.startswith("set("):
        return "set", 0
    if _SPATIAL.fullmatch(name):
        return "wkt", 0
    return "clock" if name == "time" else "plain", digits


def _unique_keys(stretch: Stretch, table: TableId, numbers: NDArray[np.int64], marker: str = "") -> pa.Array:
    """Where Maxwell draws a UUID, one of version 8 that ends in the change's number."""
    digest = hashlib.sha256(f"{stretch.track}:{table}:{marker}".encode()).hexdigest()
    opening = f'{_names(table)},"_uuid":"{digest[:8]}-{digest[8:12]}-8{digest[12:15]}-8'
    digits = _HEX[numbers[:, None] >> np.arange(56, -1, -4) & 15]
    endings = np.insert(digits, 3, ord("-"), axis=1).tobytes()
    array = pa.Array.from_buffers(pa.binary(16), len(numbers), [None, pa.py_buffer(endings)])
    return _join(opening, array.cast(pa.large_binary()).view(_TEXT), '"}')


def _as_java_prints(column: Column, values: pa.Array, cells: Cells, rows: pa.Array) -> pa.Array:
    if column.type != "string":
        return pc.ascii_trim(pc.utf8_slice_codeunits(objects([("", cells)], rows), 4, -1), '"')
    text = values.take(rows).cast(_TEXT)
    is_set = _style(column.source_type)[0] == "set"
    return _join("[", pc.replace_substring(text, ",", ", "), "]") if is_set else text


@lru_cache(maxsize=16_384)
def _spread(text: str) -> int:
    return int(_spreads(pa.array([text], _TEXT))[0])


def _spreads(texts: pa.Array) -> NDArray[np.int64]:
    """The magnitude of Java's `String.hashCode`: the UTF-16 units as digits in base 31, in 32 bits."""
    offsets = offsets_of(texts)
    utf8 = np.frombuffer(texts.buffers()[2] or b"", np.uint8)[offsets[0] : offsets[-1]]
    units = np.frombuffer(utf8.tobytes().decode().encode("utf-16-le"), "<u2")
    offsets = offsets - offsets[0]
    if len(units) != len(utf8):  # a character's first byte stands for a unit, or for two if it has four
        offsets = np.append(0, np.cumsum((utf8 >> 6 != 2).astype(np.int8) + (utf8 >= 0xF0)))[offsets]
    lengths = np.diff(offsets)
    powers = np.cumprod(np.append(1, np.full(lengths.max(initial=0), 31)), dtype=np.uint32)
    terms = units * powers[np.repeat(offsets[1:] - 1, lengths) - np.arange(len(units))]
    sums = np.append(np.uint32(0), np.cumsum(terms, dtype=np.uint32))
    hashes: NDArray[np.int64] = np.diff(sums[offsets]).view(np.int32).astype(np.int64)
    return np.abs(hashes)
