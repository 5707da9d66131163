"""Reading a lake table with DuckDB, which shares no code with any contender."""

from __future__ import annotations

from functools import cache
from pathlib import Path

import duckdb
from duckdb_extensions import import_extension

from benchmarks.common.tally import Tally, checksum, verify

FORMATS = ("delta", "iceberg")
# A row of `orders`. Writers differ in whether its time has a zone.
ROW_HASH = "hash(id, customer, total, weight, epoch_us(placed), status, email, note)"


def connect() -> duckdb.DuckDBPyConnection:
    return _database().cursor().execute("SET enable_progress_bar = false")


@cache  # loading the extensions takes seconds
def _database() -> duckdb.DuckDBPyConnection:
    connection = duckdb.connect(config={"autoinstall_known_extensions": False})
    for name in "delta", "avro", "iceberg":
        import_extension(name, con=connection)
        connection.load_extension(name)
    return connection


def hashed(kind: str, table: Path) -> Tally:
    """Many times faster than a checksum, but only DuckDB can work it out."""
    with connect() as connection:
        query = f"SELECT count(*), sum({ROW_HASH}) FROM {kind}_scan(?)"
        ((count, total),) = connection.execute(query, [str(table)]).fetchall()
    return Tally(inserts=count, checksum=total)


class Expected:
    """The content of `orders` in a database. Once a lake has matched it, others must match that lake."""

    def __init__(self, content: Tally) -> None:
        self._content = content
        self._hashed: Tally | None = None

    def verify(self, contender: str, kind: str, table: Path) -> None:
        if self._hashed is None:
            verify(contender, _content(kind, table), self._content)
            self._hashed = hashed(kind, table)
        else:
            verify(contender, hashed(kind, table), self._hashed)


def _content(kind: str, table: Path) -> Tally:
    with connect() as connection:
        batches = connection.execute(f"FROM {kind}_scan(?)", [str(table)]).to_arrow_reader(100_000)
        return sum((Tally(inserts=len(batch), checksum=checksum(batch)) for batch in batches), Tally())
