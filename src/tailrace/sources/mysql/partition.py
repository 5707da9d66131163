"""One MySQL server: its log, and reads of its tables."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from dataclasses import replace
from typing import Any

import pyarrow as pa

from tailrace.model.errors import Unavailable
from tailrace.model.events import Position, Rows
from tailrace.model.schema import Schema, TableId
from tailrace.model.source import Bookmark, KeyRange
from tailrace.model.spec import SourceSpec
from tailrace.sources.mysql import ranges, visibility
from tailrace.sources.mysql.address import Address
from tailrace.sources.mysql.catalog import Catalog, qualified
from tailrace.sources.mysql.gtids import GtidSet
from tailrace.sources.mysql.log import MySqlLog
from tailrace.sources.mysql.position import Place, file_number
from tailrace.sources.mysql.results import ResultDecoder
from tailrace.sources.mysql.session import Refused, Session
from tailrace.sources.mysql.types import select_expression

BATCH_BYTES = 16 << 20
_QUERY = 0x03
_SCAN_SECONDS = 900  # how long a query that scans may say nothing
_LOCK_SECONDS = 3  # writers queue behind a lock that is being waited for


class MySqlPartition:
    def __init__(self, address: Address, spec: SourceSpec) -> None:
        self._address = address
        self._spec = spec
        self._session = Session(address)
        self._catalog = Catalog(self._session, spec.tables)
        self._spare: Session | None = None

    def follow(self, bookmark: Bookmark | None) -> MySqlLog:
        return MySqlLog(self._address, self._spec, bookmark)

    def end(self) -> Position:
        return self._session.end().to_json()

    def reached(self, position: Position, mark: Position) -> bool:
        here, there = Place.of(position), Place.of(mark)
        if here.server == there.server:
            return here.order >= there.order
        if self._session.end().server != there.server:
            raise Unavailable(f"Another server now answers at {self._address}")
        return False

    def await_visible(self, position: Position) -> None:
        visibility.await_visible(self._session, Place.of(position))

    def split(self, table: TableId, schema: Schema) -> Sequence[KeyRange]:
        with self._scanner() as session:
            return ranges.split(session, table, schema)

    def read(self, table: TableId, schema: Schema, bounds: Any) -> Iterator[Rows]:
        with self._scanner() as session:
            session.query("START TRANSACTION READ ONLY")
            yield from _rows(session, self._select(session, table, schema, ranges.condition(schema, bounds)))

    @contextmanager
    def read_exact(self, table: TableId, schema: Schema) -> Iterator[tuple[Position, Iterator[Rows]]]:
        with closing(Session(self._address, _SCAN_SECONDS)) as session:
            session.query(f"SET lock_wait_timeout = {_LOCK_SECONDS}")
            with closing(Session(self._address)) as locker:  # closing it releases the lock
                locker.query(f"SET lock_wait_timeout = {_LOCK_SECONDS}")
                if all(locker.allowed(sql) is None for sql in _locks(table)):
                    raise Refused(
                        f"{table} has no key and is being written, so reading it takes a brief lock",
                        "GRANT LOCK TABLES on its database to the user, or give it a primary key.",
                    )
                session.query("START TRANSACTION WITH CONSISTENT SNAPSHOT, READ ONLY")
                mark = locker.end()
                if locker.value("SELECT @@gtid_mode") == "ON":
                    mark = replace(mark, gtids=str(visibility.executed(locker)))
                # An engine without snapshots holds the table itself once the query has started.
                decoder = self._select(session, table, schema, "TRUE")
            yield mark.to_json(), _rows(session, decoder)

    def contains(self, mark: Position, transactions: pa.RecordBatch) -> Sequence[bool]:
        end = Place.of(mark)
        gtids = GtidSet.parse(end.gtids or "")

        def saw(name: str, file: str, offset: int) -> bool:
            source, _, number = name.rpartition(":")
            if end.gtids is None or source == file:
                return (file_number(file), offset) < end.order
            return gtids.next_member(source, int(number)) == int(number)  # right after a failover too

        return list(map(saw, *(transactions[name].to_pylist() for name in ("id", "file", "pos"))))

    def close(self) -> None:
        self._session.close()
        if self._spare:
            self._spare.close()

    @contextmanager
    def _scanner(self) -> Iterator[Session]:
        """A connection of its own, kept for the next scan only if this one ends well."""
        session, self._spare = self._spare or Session(self._address, _SCAN_SECONDS), None
        try:
            yield session
            session.query("COMMIT")
            session, self._spare = self._spare or Session(self._address), session
        finally:
            session.close()

    def _select(self, session: Session, table: TableId, schema: Schema, where: str) -> ResultDecoder:
        session.query(f"SELECT 1 FROM {qualified(table)} LIMIT 0")  # no DDL until the transaction ends
        definition = self._catalog.peek(table)
        if definition is None or definition.schema(schema) != schema:
            raise Unavailable(f"{table} was altered while it was being read")
        columns = ", ".join(map(select_expression, schema.columns))
        session.query("SET character_set_results = binary")
        session.command(_QUERY, f"SELECT {columns} FROM {qualified(table)} WHERE {where}".encode())
        decoder = ResultDecoder(table, schema)
        while not decoder.started:
            session.receive(decoder.window, 1.0)
            with session.errors():
                decoder.run(BATCH_BYTES)
        return decoder


def _locks(table: TableId) -> tuple[str, ...]:
    return f"LOCK TABLES {qualified(table)} READ", "FLUSH TABLES WITH READ LOCK"


def _rows(session: Session, decoder: ResultDecoder) -> Iterator[Rows]:
    while True:
        with session.errors():
            full = decoder.run(BATCH_BYTES)
        if full or decoder.finished:
            yield from decoder.take()
        if decoder.finished:
            session.resume()
            session.query("SET character_set_results = utf8mb4")
            return
        if not full:
            session.receive(decoder.window, 1.0)
