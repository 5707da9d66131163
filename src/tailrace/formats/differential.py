"""Updates and progress statements, as JSON or in the `com.materialize.cdc` Avro shape."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import dataclass
from functools import lru_cache

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats import avro, rows
from tailrace.formats.consolidation import Consolidation, Diffs
from tailrace.formats.encoder import ranked
from tailrace.formats.lines import offsets_of
from tailrace.model.schema import Schema
from tailrace.model.stream import Messages, Registry

_NAMESPACE = "com.materialize.cdc"
_MESSAGE_BYTES = 256 << 10  # well below the megabyte that brokers allow by default
_BATCH_BYTES = 8 << 20


@dataclass(frozen=True, slots=True)
class Progress:
    """The times from `lower` on are complete through `time`, which alone has updates: `count` of them."""

    topic: str
    lower: int
    time: int
    count: int = 0
    shape: str = ""  # the Avro schema to write it with; empty for JSON

    def messages(self, registry: Registry | None) -> Messages:
        counts = [(self.time, self.count)] * bool(self.count)
        if self.shape:
            arrays = [
                [avro.long(self.lower)],
                [avro.long(self.time + 1)],
                [avro.long(t) + avro.long(n) for t, n in counts],
            ]
            body = b"".join(avro.long(len(items)) + b"".join(items) + b"\0" * bool(items) for items in arrays)
            value = _frame(registry, self.topic, self.shape) + avro.long(1) + body
        else:
            listed = [{"time": time, "count": count} for time, count in counts]
            progress = {"lower": [self.lower], "upper": [self.time + 1], "counts": listed}
            value = _json({"collection": self.topic, "progress": progress})
        return _messages(self.topic, self.time, [value])


class Updates:
    """One topic's at one time. Rows are equal if they are written alike, since that is all a reader sees."""

    def __init__(self, topic: str, time: int, avro: bool) -> None:
        self._topic, self._time, self._avro = topic, time, avro
        self._shapes: dict[str, Consolidation] = {}
        self.count = 0  # once `messages` has ended

    def add(self, schema: Schema, images: pa.Table, diffs: Diffs) -> None:
        if len(images):
            columns = [pa.chunked_array(map(_one_zero, c.chunks), c.type) for c in images.columns]
            written = (rows.avro_rows if self._avro else rows.json_rows)(
                schema, pa.table(columns, images.schema)
            )
            self._shapes.setdefault(avro_schema(schema) if self._avro else "", Consolidation()).add(
                written, diffs
            )

    def messages(self, registry: Registry | None) -> Iterator[Messages]:
        values, size = [], 0
        for shape, consolidation in self._shapes.items():
            for written, diffs in consolidation.totals():
                self.count += len(written)
                for count, updates in _runs(self._updates(written, diffs)):
                    if shape:
                        value = b"".join(
                            [_frame(registry, self._topic, shape), b"\0", avro.long(count), updates, b"\0"]
                        )
                    else:
                        value = b'{"collection":%s,"updates":[%s]}' % (_json(self._topic), updates[:-1])
                    values.append(value)
                    if (size := size + len(value)) >= _BATCH_BYTES:
                        yield _messages(self._topic, self._time, values)
                        values, size = [], 0
        if values:
            yield _messages(self._topic, self._time, values)

    def _updates(self, written: pa.Array, diffs: Diffs) -> pa.Array:
        distinct, of_row = np.unique(diffs, return_inverse=True)
        endings = [
            avro.long(self._time) + avro.long(diff)
            if self._avro
            else b',"time":%d,"diff":%d},' % (self._time, diff)
            for diff in distinct.tolist()
        ]
        opening, nothing = (pa.scalar(b, pa.large_binary()) for b in (b'{"data":' * (not self._avro), b""))
        return pc.binary_join_element_wise(
            opening, written, pa.array(endings, pa.large_binary()).take(of_row), nothing
        )


@lru_cache(maxsize=4096)
def avro_schema(schema: Schema) -> str:
    def record(name: str, **fields: object) -> dict[str, object]:
        listed = [{"name": field, "type": kind} for field, kind in fields.items()]
        return {"type": "record", "name": name, "namespace": _NAMESPACE, "fields": listed}

    def array(items: object) -> dict[str, object]:
        return {"type": "array", "items": items}

    update = record(
        "update", data=record("data") | {"fields": rows.avro_fields(schema)}, time="long", diff="long"
    )
    counts = array(record("counts", time="long", count="long"))
    return _json(
        [array(update), record("progress", lower=array("long"), upper=array("long"), counts=counts)]
    ).decode()


def subject(topic: str) -> str:
    return f"{topic}-value"


def _one_zero(values: pa.Array) -> pa.Array:
    """The journal takes -0.0 for 0.0, so a row with the one may be retracted with the other."""
    if pa.types.is_list(values.type) and pa.types.is_floating(values.type.value_type):
        own = values.buffers()[:2]
        return pa.Array.from_buffers(
            values.type, len(values), own, -1, values.offset, [_one_zero(values.values)]
        )
    if not pa.types.is_floating(values.type):
        return values
    same = pc.if_else(pc.is_nan(values), pa.scalar(np.nan, values.type), values)
    return pc.add(same, pa.scalar(0, values.type))


def _runs(updates: pa.Array) -> Iterator[tuple[int, bytes]]:
    """As many at a time as fit a message, and at least one."""
    data, ends, start = updates.buffers()[2], offsets_of(updates), 0
    while start < len(updates):
        stop = max(start + 1, int(np.searchsorted(ends, ends[start] + _MESSAGE_BYTES, "right")) - 1)
        yield stop - start, data[ends[start] : ends[stop]].to_pybytes()
        start = stop


def _messages(topic: str, time: int, values: list[bytes]) -> Messages:
    records = ranked(len(values), topic=topic, value=values, spread=0)
    return Messages(records.drop_columns("rank"), 1000 * time)


def _frame(registry: Registry | None, topic: str, shape: str) -> bytes:
    assert registry is not None
    return avro.frame(registry.id(subject(topic), shape))


def _json(value: object) -> bytes:
    return avro.text(value).encode()
