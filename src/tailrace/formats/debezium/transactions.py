"""The topic that says where transactions begin and end."""

from __future__ import annotations

from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.formats.debezium.connect import INT64, STRING, array, struct
from tailrace.formats.debezium.connector import Connector
from tailrace.formats.encoder import RANKS
from tailrace.formats.events import Numbers
from tailrace.model.changes import Op
from tailrace.model.stream import Stretch

_STEM = "io.debezium.connector.common.TransactionMetadata"
_COLLECTION = struct("event.collection", 1, data_collection=STRING, event_count=INT64)
_COUNTS = [pa.field("data_collection", pa.string(), False), pa.field("event_count", pa.int64(), False)]

KEY = struct(f"{_STEM}Key", 1, id=STRING)
VALUE = struct(
    f"{_STEM}Value",
    1,
    status=STRING,
    id=STRING,
    event_count=INT64.or_null,
    data_collections=array(_COLLECTION.or_null).or_null,
    ts_ms=INT64,
)


@dataclass(frozen=True, slots=True)
class Boundaries:
    transactions: Numbers
    ranks: Numbers
    columns: dict[str, pa.Array]  # those of `VALUE` that are not the transaction's


def boundaries(connector: Connector, stretch: Stretch, ids: pa.Array) -> Boundaries:
    """Each goes with its transaction's first or last change, so it is sent as often as that is."""
    strands = stretch.strands
    ops, transactions, orders = (
        np.concatenate([strand.images[name].to_numpy() for strand in strands]).astype(np.int64)
        for name in ("op", "transaction", "order")
    )
    places, table_places, lasts = (
        np.concatenate([strand.places[name].to_numpy() for strand in strands])
        for name in ("place", "table_place", "last")
    )
    logged = ids.is_valid().to_numpy(zero_copy_only=False)[transactions]
    begins = np.flatnonzero(logged & (places == 0) & (ops != Op.AFTER))
    ends = np.flatnonzero(logged & lasts & (ops != Op.BEFORE))
    ends = ends[np.argsort(transactions[ends])]

    # A table's count in a transaction is its highest place there. Earlier stretches may have other tables.
    tables = sorted({*stretch.earlier, *(strand.table for strand in strands)})
    codes = {table: code for code, table in enumerate(tables)}
    own = np.repeat([codes[strand.table] for strand in strands], [len(strand.images) for strand in strands])
    pairs, counts = transactions * len(tables) + own, table_places + 1
    if stretch.earlier:
        goes_on = _going_on(stretch, transactions, places)
        pairs = np.append(pairs, [goes_on * len(tables) + codes[table] for table in stretch.earlier])
        counts = np.append(counts, list(stretch.earlier.values()))
    by = np.lexsort((counts, pairs))
    by = by[np.append(np.diff(pairs[by]) != 0, True) & np.isin(pairs[by] // len(tables), transactions[ends])]
    names = pa.array([connector.collection(table) for table in tables]).take(pairs[by] % len(tables))
    items = pa.StructArray.from_arrays([names, pa.array(counts[by])], fields=_COUNTS)
    offsets = np.searchsorted(pairs[by] // len(tables), transactions[ends], "right")
    offsets = np.append(np.zeros(len(begins) + 1, np.int64), offsets)

    both = np.append(begins, ends)
    opens = np.arange(len(both)) < len(begins)
    columns = {
        "status": pa.array(["END", "BEGIN"]).take(opens.view(np.int8)),
        "event_count": pa.array(places[both] + 1, mask=opens),
        "data_collections": pa.ListArray.from_arrays(offsets.astype(np.int32), items, mask=pa.array(opens)),
    }
    return Boundaries(transactions[both], orders[both] * RANKS + np.where(opens, 0, RANKS - 1), columns)


def _going_on(stretch: Stretch, transactions: Numbers, places: Numbers) -> int:
    """The transaction that `earlier` is of, or -1 if the strands were cut to after its end."""
    first = int(transactions.min())
    return first if places[transactions == first].min() >= sum(stretch.earlier.values()) else -1
