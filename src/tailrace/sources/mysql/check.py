"""Every setting and grant that is missing, with the statement that fixes it."""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from contextlib import closing
from itertools import groupby
from operator import attrgetter
from typing import Any

from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.names import some
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.sources.mysql.catalog import Catalog, qualified
from tailrace.sources.mysql.foreign_keys import ForeignKeys
from tailrace.sources.mysql.hosting import Hosting
from tailrace.sources.mysql.session import Session
from tailrace.sources.mysql.types import quote

_NAMED = 20  # tables in one finding; the rest are counted


def check(session: Session, catalog: Catalog, protects_columns: bool) -> Iterator[Finding]:
    settings = dict(session.query("SHOW GLOBAL VARIABLES"))
    yield from _settings(session, hosting := Hosting(settings, session.mariadb))
    if protects_columns and (value := settings.get("binlog_row_metadata", "FULL")) != "FULL":
        problem = f"binlog_row_metadata is {value}: a protected column that moves may be taken for another"
        yield Finding(problem, hosting.to_set("binlog_row_metadata", "FULL"), fatal=False)
    everything = []
    try:
        everything = catalog.tables()
    except ConfigError as error:
        yield Finding(error.cause, error.remedy)
    tables = [table for table in everything if catalog.selects(table)]
    yield from _grants(session, catalog, settings, tables)
    if settings["log_bin"] == "ON" and session.allowed("SHOW BINARY LOGS") is not None:
        yield from _filters(session, settings, tables)
    yield from _cascades(session, catalog, tables)
    if shadows := [str(table) for table in everything if catalog.passes_over(table)]:
        problem = f"Not copied, for being named like an online schema change's helpers: {', '.join(shadows)}"
        yield Finding(problem, "To copy one, add its name to `tables`.", fatal=False)
    if session.address.replica:
        yield from _replica(session, settings)


def _settings(session: Session, hosting: Hosting) -> Iterator[Finding]:
    settings = hosting.settings
    if settings["log_bin"] != "ON":
        yield Finding("The server keeps no binary log", hosting.to_log())
    if settings.get("server_id") == "0":
        yield Finding("server_id is 0, so the server will not send its log", hosting.to_set("server_id", 1))
    if (value := settings.get("binlog_format", "ROW")) != "ROW":
        yield Finding(f"binlog_format is {value}, not ROW", hosting.to_set("binlog_format", "ROW"))
    if (value := settings["binlog_row_image"]) not in ("FULL", "FULL_NODUP"):
        problem = f"binlog_row_image is {value}: an INSERT that leaves out a column has its table read again"
        yield Finding(problem, hosting.to_set("binlog_row_image", "FULL"), fatal=False)
    yield from hosting.retention(session)


def _grants(
    session: Session, catalog: Catalog, settings: dict[str, Any], tables: Sequence[TableId]
) -> Iterator[Finding]:
    user, _, host = session.value("SELECT CURRENT_USER()").rpartition("@")
    account = f"{quote(user)}@{quote(host)}"
    grants = catalog.grants()
    everywhere = grants.get("*", set())

    def lacks(privilege: str, scope: str, purpose: str, fatal: bool = True) -> Finding:
        return Finding(
            f"{user} lacks {privilege} {purpose}", f"GRANT {privilege} ON {scope} TO {account};", fatal
        )

    if "REPLICATION SLAVE" not in everywhere:
        yield lacks("REPLICATION SLAVE", "*.*", "to read the binary log")
    if not everywhere & {"REPLICATION CLIENT", "BINLOG MONITOR", "SUPER"}:
        yield lacks("REPLICATION CLIENT", "*.*", "to find the binary log's end")
    for database, its_tables in groupby(tables, attrgetter("database")):
        if "SELECT" not in everywhere | grants.get(database, set()) and any(
            session.allowed(f"SELECT * FROM {qualified(table)} LIMIT 0") is None for table in its_tables
        ):
            yield lacks("SELECT", f"{quote(database)}.*", f"to read the tables of {database}")
    if session.mariadb:
        return
    sees_commits = session.allowed("SELECT 1 FROM performance_schema.metadata_locks LIMIT 1")
    if not (sees_commits or "RELOAD" in everywhere or settings["gtid_mode"] == "ON"):
        yield lacks("RELOAD", "*.*", "to know that a snapshot sees every commit, since GTIDs are off")


def _filters(session: Session, settings: dict[str, Any], tables: Sequence[TableId]) -> Iterator[Finding]:
    logged, ignored = (set(filter(None, names.split(","))) for names in session.status()[2:4])
    for database in sorted({table.database for table in tables}):
        if database not in logged if logged else database in ignored:
            fix = "Start mysqld without --binlog-do-db and --binlog-ignore-db."
            yield Finding(f"The server leaves {database} out of its binary log", fix)
    relays = settings.get("log_replica_updates", settings.get("log_slave_updates")) != "OFF"
    replica = "SHOW REPLICA STATUS" if session.version >= (8, 0, 22) else "SHOW SLAVE STATUS"
    if not relays and session.allowed(replica):
        problem = "The server is a replica that does not log what it replicates"
        yield Finding(problem, "Start mysqld with --log-replica-updates.")


def _cascades(session: Session, catalog: Catalog, tables: Sequence[TableId]) -> Iterator[Finding]:
    links = ForeignKeys(session, catalog).all() if tables else []
    if children := sorted({link.child for link in links}.intersection(tables), key=str):
        yield Finding(
            f"The server does not log what foreign keys cascade into {some(children, _NAMED)}",
            "After such a change they are marked stale and read again: see repair.stale_every.",
            fatal=False,
        )


def _replica(session: Session, settings: Mapping[str, Any]) -> Iterator[Finding]:
    if not session.mariadb and settings["gtid_mode"] != "ON":
        yield Finding(
            "Reading from a replica needs GTIDs", "Set gtid_mode to ON, or take replica out of the URL."
        )
    with closing(Session(session.address.for_reads)) as replica:
        try:
            replica.query("SELECT 1")
        except TailraceError as error:  # capture does not need it
            yield Finding(error.cause, error.remedy, fatal=False)
