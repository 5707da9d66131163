"""Maxwell's JSON row messages. docs/formats.md lists where they differ on purpose.

A message is made in two steps, because what goes in its middle depends on the rest of its transaction,
which may be in other tables: `encode` gives the text before and after, and `finish` joins them.
"""

from __future__ import annotations

import json
import re
import time
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from tailrace.formats._json import Cells, objects
from tailrace.model.changes import Op
from tailrace.model.schema import Column, Schema, TableId

_MESSAGES = pa.schema(
    [("order", pa.int64()), ("transaction", pa.int32()), ("head", pa.string()), ("tail", pa.string())]
)
_TYPES = {Op.INSERT: "insert", Op.AFTER: "update", Op.DELETE: "delete", Op.READ: "bootstrap-insert"}
_SPATIAL = re.compile(r"(multi)?(point|linestring|polygon)|geom(etry)?(collection)?")
_IMAGES_AT_ONCE = 8192  # keeps the text in the cache, and far from a string array's limit of 2 GB


def encode(table: TableId, schema: Schema, changes: pa.Table, transactions: pa.Table) -> pa.Table:
    """A row for each message: `order` and `transaction` of its last image, and its `head` and `tail`.

    `changes` are complete images whose `transaction` indexes `transactions`. TRUNCATE has no message.
    """
    ops = changes["op"].to_numpy()
    if np.any((ops == Op.BEFORE) & (np.append(ops[1:], 0) != Op.AFTER)):
        raise ValueError("an update's images must be adjacent")
    batches, start = [], 0
    while start < len(ops):
        end = min(start + _IMAGES_AT_ONCE, len(ops))
        end += int(ops[end - 1] == Op.BEFORE)
        batches.append(_encode(table, schema, changes.slice(start, end - start), transactions))
        start = end
    return pa.concat_tables(batches) if batches else _MESSAGES.empty_table()


def finish(messages: pa.Table, xoffsets: pa.Array, commits: pa.Array) -> pa.Array:
    """Whole messages. One that commits has no xoffset; one with a null xoffset may have neither."""
    xoffset = pc.fill_null(_join(',"xoffset":', xoffsets.cast(pa.string())), "")
    middle = pc.if_else(pc.fill_null(commits, False), ',"commit":true', xoffset)
    whole = _join(messages["head"], middle, messages["tail"])
    return (whole if whole.nbytes < 2**31 else whole.cast(pa.large_string())).combine_chunks()


def bootstrap_marker(table: TableId, edge: Literal["start", "complete"], ts: int) -> str:
    """The message before or after a table's snapshot. `ts` is in seconds."""
    return f'{_opening(table, f"bootstrap-{edge}")}{int(ts)},"data":{{}}}}'


def _opening(table: TableId, kind: str) -> str:
    database, name = (json.dumps(text, ensure_ascii=False) for text in (table.namespace, table.name))
    return f'{{"database":{database},"table":{name},"type":"{kind}","ts":'


def _join(*parts: str | pa.Array) -> pa.Array:
    return pc.binary_join_element_wise(*parts, "")


def _encode(table: TableId, schema: Schema, changes: pa.Table, transactions: pa.Table) -> pa.Table:
    ops = changes["op"].to_numpy()
    rows = np.flatnonzero((ops != Op.BEFORE) & (ops != Op.TRUNCATE))
    members = [(c.name, _cells(c, changes[c.field].combine_chunks())) for c in schema.columns]
    data = objects(members, pa.array(rows)).cast(pa.string())
    ending = "}"
    if np.any(ops == Op.BEFORE):
        # Any other row is compared with itself, so it too has no changed column.
        earlier = rows - (ops[rows - 1] == Op.BEFORE)
        old = objects(members, pa.array(earlier), unlike=pa.array(rows)).cast(pa.string())
        ending = pc.if_else(pc.equal(old, "{}"), "}", _join(',"old":', old, "}"))
    indexes = changes["transaction"].take(rows).combine_chunks()
    head = _head(table, pa.array(ops[rows]), indexes, transactions)
    return pa.table([changes["order"].take(rows), indexes, head, _join(',"data":', data, ending)], _MESSAGES)


def _head(table: TableId, ops: pa.Array, indexes: pa.Array, transactions: pa.Table) -> pa.Array:
    openings = pa.array([_opening(table, kind) for kind in _TYPES.values()])
    opening = openings.take(pc.index_in(ops, pa.array(map(int, _TYPES), pa.int8())))
    logged = pc.not_equal(ops, int(Op.READ))
    if not len(transactions):  # rows that were read need none
        indexes = pc.if_else(logged, indexes, None)
    micros = transactions["commit_time"].take(indexes).cast(pa.int64())
    ts = pc.fill_null(pc.divide(micros, 1_000_000), int(time.time())).cast(pa.string())
    if "xid" not in transactions.column_names:
        return _join(opening, ts)
    xids = transactions["xid"].take(pc.if_else(logged, indexes, None)).cast(pa.string())
    return _join(opening, ts, pc.fill_null(_join(',"xid":', xids), ""))


def _cells(column: Column, values: pa.Array) -> Cells:
    spelled = column.source_type.lower()
    name, size = re.findall(r"^(\w*)(?:\((\d+))?", spelled)[0]
    digits = int(size or (6 if "time zone" in spelled else 0))  # PostgreSQL's default, or MySQL's
    if name == "enum" and column.type == "string" and not re.search(r"[(,]''[,)]", spelled):
        return Cells(pc.if_else(pc.equal(values, ""), None, values))  # MySQL's mark for an invalid label
    if name in ("decimal", "numeric"):
        return Cells(values, "number")
    if name in ("json", "jsonb"):
        return Cells(values, "json")
    if spelled.startswith("set("):
        return Cells(values, "set")
    if _SPATIAL.fullmatch(name):
        return Cells(values, "wkt")
    return Cells(values, "clock" if name == "time" else "plain", digits)
