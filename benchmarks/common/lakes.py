"""Reading a lake table with DuckDB, which shares no code with any contender."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import duckdb
from duckdb_extensions import import_extension

from benchmarks.common.tally import Tally, checksum

FORMATS = ("delta", "iceberg")


def connect() -> duckdb.DuckDBPyConnection:
    return _database().cursor().execute("SET enable_progress_bar = false")


@cache  # loading the extensions takes seconds
def _database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in "delta", "avro", "iceberg":
        import_extension(name, con=connection)
        connection.load_extension(name)
    return connection


def content(kind: str, table: Path) -> Tally:
    with connect() as connection:
        batches = connection.execute(f"FROM {kind}_scan(?)", [str(table)]).to_arrow_reader(100_000)
        return sum((Tally(inserts=len(batch), checksum=checksum(batch)) for batch in batches), Tally())
