"""Every setting and grant that is missing, with the statement that fixes it."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from typing import Any

from tailrace.model.errors import ConfigError
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.sources.mysql.catalog import Catalog, qualified
from tailrace.sources.mysql.session import NO_BINLOG, Session
from tailrace.sources.mysql.types import quote

_DAY = 86400


def check(session: Session, catalog: Catalog) -> Iterator[Finding]:
    settings = dict(session.query("SHOW GLOBAL VARIABLES"))
    yield from _settings(settings)
    tables = []
    try:
        tables = [table for table in catalog.tables() if catalog.selects(table)]
    except ConfigError as error:
        yield Finding(error.cause, error.remedy)
    yield from _grants(session, catalog, settings, tables)
    if settings["log_bin"] == "ON" and session.allowed("SHOW BINARY LOGS") is not None:
        yield from _filters(session, settings, tables)
    if settings.get("innodb_native_foreign_keys") != "OFF":  # where it is, cascades are logged
        yield from _cascades(session, tables)


def _settings(settings: dict[str, Any]) -> Iterator[Finding]:
    if settings["log_bin"] != "ON":
        yield Finding("The server keeps no binary log", NO_BINLOG)
    if settings.get("server_id") == "0":
        yield Finding("server_id is 0, so the server will not send its log", "SET PERSIST server_id = 1;")
    if (value := settings.get("binlog_format", "ROW")) != "ROW":
        yield Finding(f"binlog_format is {value}, not ROW", "SET PERSIST binlog_format = 'ROW';")
    if (value := settings["binlog_row_image"]) != "FULL":
        problem = f"binlog_row_image is {value}: an INSERT that leaves out a column has its table read again"
        yield Finding(problem, "SET PERSIST binlog_row_image = 'FULL';", fatal=False)
    if 0 < (seconds := int(settings["binlog_expire_logs_seconds"])) < _DAY:
        problem = f"The binary log expires after {seconds} seconds: a longer stop has every table read again"
        yield Finding(problem, f"SET PERSIST binlog_expire_logs_seconds = {7 * _DAY};", fatal=False)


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
    if not everywhere & {"REPLICATION CLIENT", "SUPER"}:
        yield lacks("REPLICATION CLIENT", "*.*", "to find the binary log's end")
    for database in sorted({table.database for table in tables}):
        if "SELECT" not in everywhere | grants.get(database, set()) and any(
            session.allowed(f"SELECT * FROM {qualified(table)} LIMIT 0") is None
            for table in tables
            if table.database == database
        ):
            yield lacks("SELECT", f"{quote(database)}.*", f"to read the tables of {database}")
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


def _cascades(session: Session, tables: Sequence[TableId]) -> Iterator[Finding]:
    rows = session.query(
        """SELECT CONSTRAINT_SCHEMA, TABLE_NAME FROM information_schema.REFERENTIAL_CONSTRAINTS
        WHERE UPDATE_RULE IN ('CASCADE', 'SET NULL') OR DELETE_RULE IN ('CASCADE', 'SET NULL')"""
    )
    if children := sorted({TableId(*row) for row in rows}.intersection(tables)):
        yield Finding(
            f"MySQL does not log what foreign keys cascade into {', '.join(map(str, children))}",
            "Run `tailrace repair` on them after such a change, or change child rows explicitly.",
            fatal=False,
        )
