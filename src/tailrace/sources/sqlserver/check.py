"""What a database lacks, with the statements that put it right."""

from __future__ import annotations

from collections.abc import Iterator, Sequence

from tailrace.model.errors import Unavailable
from tailrace.model.names import some
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.model.spec import matches
from tailrace.sources.sqlserver import catalog, database, statements
from tailrace.sources.sqlserver.catalog import Table
from tailrace.sources.sqlserver.job import NO_AGENT, START_AGENT, Job, agent_stopped, log_end
from tailrace.sources.sqlserver.layout import lay_out
from tailrace.sources.sqlserver.positions import LAST
from tailrace.sources.sqlserver.session import Session, quote

_RIGHTS = """
SELECT SUSER_SNAME(), USER_NAME(), HAS_PERMS_BY_NAME(QUOTENAME(DB_NAME()), 'DATABASE', 'VIEW DATABASE STATE'),
  HAS_PERMS_BY_NAME(NULL, NULL, 'VIEW SERVER STATE'), HAS_PERMS_BY_NAME('cdc', 'SCHEMA', 'SELECT'),
  IS_SRVROLEMEMBER('sysadmin'), IS_MEMBER('db_owner')
"""
_UNREADABLE = """
SELECT t.object_id FROM sys.tables AS t JOIN sys.schemas AS s ON s.schema_id = t.schema_id
WHERE HAS_PERMS_BY_NAME(QUOTENAME(s.name) + N'.' + QUOTENAME(t.name), 'OBJECT', 'SELECT') = 0
"""
_TEXT_LIMIT = (
    "SELECT CAST(value_in_use AS int) FROM sys.configurations WHERE name = N'max text repl size (B)'"
)
_NAMED = 5


def findings(session: Session) -> list[Finding]:
    name, settings = session.database, session.settings
    state = database.state(session, name)
    if state.edition == database.EXPRESS:
        return [
            Finding("SQL Server Express has no change data capture", "Use Standard, Enterprise or Developer.")
        ]
    names = catalog.names(session, name)
    selected = {id: table for id, table in names.items() if table in settings.spec.tables}
    found = list(_rights(session, state, selected))
    if not (state.cdc or settings.manage):
        fix = [
            statements.enable_database(name, state.rds),
            *map(statements.enable_table, sorted(selected.values())),
        ]
        found.append(Finding(database.switched_off(name, state).cause, "\n".join(fix)))
    if not any(finding.fatal for finding in found):
        log_end(session, name)
        seen = catalog.read(session, name) if state.cdc else None
        found += _job(session, bool(seen and seen.versions))
        if seen:
            tables = [table for table in seen.tables.values() if table.id in selected]
            found += _uncaptured(session, tables)
            found += (finding for table in tables if table.instances for finding in _of_table(session, table))
            if seen.hidden:
                problem = (
                    f"The login may not see {len(seen.hidden)} of the tables that CDC captures in {name}"
                )
                found.append(Finding(problem, "Grant it SELECT on those that are to be copied.", fatal=False))
    found += _text_limit(session, state, selected)
    if not state.snapshots:
        problem = f"{name} does not allow snapshot isolation, so reading its tables takes shared locks"
        found.append(
            Finding(problem, f"ALTER DATABASE {quote(name)} SET ALLOW_SNAPSHOT_ISOLATION ON;", False)
        )
    return found


def _rights(session: Session, state: database.State, selected: dict[int, TableId]) -> Iterator[Finding]:
    ((login, user, of_database, of_server, of_cdc, sysadmin, owner),) = session.rows(_RIGHTS)
    name, use = session.database, f"USE {quote(session.database)};"
    if not of_database:
        problem = f"The login cannot see how far the capture job of {name} is"
        yield Finding(problem, f"{use} GRANT VIEW DATABASE STATE TO {quote(user)};")
    if state.cdc and not of_cdc:
        problem = f"The login cannot read the change tables of {name}"
        yield Finding(problem, f"{use} GRANT SELECT ON SCHEMA::cdc TO {quote(user)};")
    if closed := sorted(selected[id] for (id,) in session.rows(_UNREADABLE) if id in selected):
        grants = (f"{use} GRANT SELECT ON {quote(t.schema, t.name)} TO {quote(user)};" for t in closed)
        yield Finding(f"The login cannot read {_listed(closed)}", "\n".join(grants))
    if not of_server and state.edition != database.AZURE_DATABASE:
        problem = "The login cannot see where a log ends, or whether SQL Server Agent runs"
        yield Finding(problem, f"USE master; GRANT VIEW SERVER STATE TO {quote(login)};")
    if session.settings.manage:
        if not (owner or sysadmin):
            fix = f"{use} ALTER ROLE db_owner ADD MEMBER {quote(user)};"
            yield Finding(f"manage_cdc needs the role db_owner in {name}", fix)
        if not (state.cdc or sysadmin or state.rds or state.edition == database.AZURE_DATABASE):
            fix = f"As a sysadmin, run: {statements.enable_database(name, state.rds)}"
            yield Finding(f"manage_cdc needs the role sysadmin to enable CDC in {name}", fix)


def _text_limit(session: Session, state: database.State, selected: dict[int, TableId]) -> Iterator[Finding]:
    """It breaks the application, not the copy, so nothing else would tell of it."""
    limits = [size for (size,) in session.rows(_TEXT_LIMIT) if 0 <= size < (1 << 31) - 1]
    columns = catalog.columns(session, session.database) if limits else {}
    if any(column.type.large for id in selected for column in columns.get(id, {}).values()):
        problem = f"The server refuses to write more than {limits[0]:,} bytes to a column that CDC captures"
        fix = "EXEC sp_configure 'max text repl size', -1; RECONFIGURE;"
        yield Finding(
            problem, "Raise max text repl size in the parameter group." if state.rds else fix, False
        )


def _job(session: Session, exists: bool) -> Iterator[Finding]:
    try:
        if exists:
            Job(session.database).check(session)
    except Unavailable as error:
        yield Finding(error.cause, error.remedy)
        return
    if agent_stopped(session):
        scanned = (
            f"SQL Server Agent is stopped. {session.database} was scanned just now, but may not be again"
        )
        yield Finding(scanned if exists else NO_AGENT, START_AGENT, fatal=not exists)


def _uncaptured(session: Session, tables: Sequence[Table]) -> Iterator[Finding]:
    """Fatal if the selection names such a table, or takes no other."""
    off = sorted(table.name for table in tables if not table.instances)
    if off and not session.settings.manage:
        named = [pattern for pattern in session.settings.spec.tables.include if "*" not in pattern]
        fatal = len(off) == len(tables) or any(matches(pattern, table) for pattern in named for table in off)
        problem = f"CDC is switched off for {_listed(off)}, which cannot be copied without it"
        yield Finding(problem, "\n".join(map(statements.enable_table, off)), fatal)


def _of_table(session: Session, table: Table) -> Iterator[Finding]:
    added, newest = table.added(), table.instances[-1]
    if added and not session.settings.manage:
        problem = (
            f"{table.name} has new columns that CDC does not capture: {_listed([c.name for c in added])}"
        )
        room = [statements.drop_instance(table.name, old.name) for old in table.instances[:-1]]
        yield Finding(problem, "\n".join([*room, statements.add_instance(table)]), fatal=False)
    if left_out := [column.name for column in table.uncaptured() if column not in added]:
        problem = f"The capture instance {newest.name} of {table.name} leaves out {_listed(left_out)}"
        yield Finding(problem, "If that is not meant, give the table a second one with all columns.", False)
    layout = lay_out(table, newest, LAST, None, session.settings.micros)
    if not layout.schema.key and any(column.stored.type.legacy for column in layout.columns):
        problem = f"{table.name} has no key and a text, ntext or image column, so each update means a repair"
        yield Finding(problem, "Add a primary key, then a second capture instance.", fatal=False)


def _listed(names: Sequence[object]) -> str:
    return some(names, _NAMED)
