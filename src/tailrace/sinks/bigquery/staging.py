"""Tables that hold a part's net effect until its commit: a column `c<id>` for each column, and `gone`.

Each is new and is loaded once, so no limit on a table's loads or updates is ever near.
"""

from __future__ import annotations

import tempfile
import uuid
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import chain
from typing import IO, Any

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from google.api_core.exceptions import Conflict
from google.cloud import bigquery

from tailrace.model.errors import TailraceError
from tailrace.model.fold import last_per_key, net_copies
from tailrace.model.schema import Schema
from tailrace.sinks.bigquery.service import TIMEOUT, Service, new_job, patiently, translated
from tailrace.sinks.bigquery.types import Type, stored

LIFE = timedelta(days=3)  # longer than any snapshot should take to stage
_ROW_GROUP_BYTES = 32 << 20


@dataclass(frozen=True, slots=True)
class Part:
    table: str
    load: str  # the job that fills it, which may still be running. Empty if it is full
    distinct: bool
    removals: bool
    null_keys: bool
    span: tuple[int, int] | None  # of the key's first column, if that is an integer

    @classmethod
    def spanning(cls, table: str, parts: Sequence[Part], load: str = "") -> Part:
        spans = [part.span for part in parts if part.span]
        return cls(
            table,
            load,
            all(part.distinct for part in parts),
            any(part.removals for part in parts),
            any(part.null_keys for part in parts),
            (min(low for low, _ in spans), max(high for _, high in spans)) if spans else None,
        )


def new_table(service: Service, schema: Schema) -> str:
    return service.scratch(f"staged_{uuid.uuid4().hex}", _fields(schema), LIFE)


def stage(service: Service, schema: Schema, changes: Iterable[pa.Table], distinct: bool) -> Part | None:
    """Does not wait for the load, so that the small tables of one task are loaded side by side."""
    fields, pieces = _fields(schema), _reduce(changes, schema, distinct)
    if (first := next(pieces, None)) is None:
        return None
    facts = []
    with tempfile.TemporaryFile() as file:
        with pq.ParquetWriter(file, first.schema, compression="zstd", store_schema=False) as writer:
            for piece in chain([first], pieces):
                facts.append(_facts(piece, schema, distinct))
                writer.write_table(piece, max(1, len(piece) * _ROW_GROUP_BYTES // max(1, piece.nbytes)))
        table, job = new_table(service, schema), new_job()
        patiently(lambda: _upload(service, file, table, fields, job))
    return Part.spanning(table, facts, job)


def _fields(schema: Schema) -> list[Any]:
    return [Type("BOOL").field("gone"), *(Type.of(c).field(f"c{c.id}") for c in schema.columns)]


def _reduce(changes: Iterable[pa.Table], schema: Schema, distinct: bool) -> Iterator[pa.Table]:
    """With a key, its last image. Without, a row for each copy that comes or goes."""
    pieces = (piece for piece in changes if len(piece))
    if not distinct:
        pieces = (pa.concat_tables(everything) for everything in [list(pieces)] if everything)
    for piece in pieces:
        if stored(keys := piece.select([c.field for c in schema.key_columns])) is not keys:
            raise TailraceError(
                "A key has an array with a NULL, which BigQuery cannot hold", "Leave its table out."
            )
        if distinct or schema.key:
            piece = piece if distinct else last_per_key(piece, schema)
            signs = piece["op"].to_numpy()
        else:
            piece, signs = net_copies(piece, schema)
        if len(piece):
            columns = {f"c{column.id}": piece[column.field] for column in schema.columns}
            yield stored(pa.table({"gone": signs < 0, **columns}))


def _facts(piece: pa.Table, schema: Schema, distinct: bool) -> Part:
    keys, span = [piece[f"c{i}"] for i in schema.key], None
    if keys and pa.types.is_integer(keys[0].type) and not keys[0].null_count:
        span = pc.min(keys[0]).as_py(), pc.max(keys[0]).as_py()
    return Part("", "", distinct, pc.any(piece["gone"]).as_py(), any(key.null_count for key in keys), span)


def _upload(service: Service, file: IO[bytes], table: str, fields: Sequence[Any], job: str) -> None:
    config = bigquery.LoadJobConfig(
        source_format="PARQUET",
        schema=fields,  # or a DATETIME would be taken for a TIMESTAMP
        create_disposition="CREATE_NEVER",
        write_disposition="WRITE_APPEND",
        decimal_target_types=["NUMERIC", "BIGNUMERIC"],
        labels={"tailrace": "sink"},
    )
    options = bigquery.ParquetOptions()
    options.enable_list_inference = True
    config.parquet_options = options
    request = {"job_id": job, "location": service.location, "job_config": config, "timeout": 5 * TIMEOUT}
    with translated(), suppress(Conflict):  # an earlier try arrived after all
        service.client.load_table_from_file(file, table, rewind=True, **request)
