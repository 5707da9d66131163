"""Settings and grants that capture needs."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace

from tailrace.model.errors import TailraceError
from tailrace.model.source import Finding
from tailrace.sources.postgres import catalog, slot
from tailrace.sources.postgres.catalog import Table
from tailrace.sources.postgres.publication import Publication
from tailrace.sources.postgres.session import Session, quote


def require_usable(session: Session) -> None:
    for finding in _server(session):
        raise TailraceError(finding.problem, finding.fix)


def findings(session: Session) -> list[Finding]:
    """A table's problem is not fatal: that table is held, and the others flow."""
    found = list(_server(session))
    if session.version < 14 or session.value("SELECT pg_is_in_recovery()"):
        return found
    user = quote(session.value("SELECT current_user::text"))
    found += _replication(session, user)
    with session.transaction():
        publication = Publication.read(session)
        found += _publication(session, publication, user)
        selection = session.settings.spec.tables
        selected = {oid: table for oid, table in catalog.roots(session).items() if table in selection}
        # Capture lists the tables in a publication of its own, so their absence is no problem yet.
        assumed = (
            replace(publication, everything=True) if publication.own or not publication.oid else publication
        )
        found += _tables(
            session, publication, list(catalog.describe(session, assumed, selected).values()), user
        )
        for table in catalog.roots(session, persistence="u").values():
            if table in selection:
                fix = f"ALTER TABLE {quote(table.schema, table.name)} SET LOGGED;"
                found.append(Finding(f"{table} is unlogged, so it is not captured", fix, fatal=False))
    return found


def _server(session: Session) -> Iterator[Finding]:
    if session.version < 14:
        yield Finding(f"PostgreSQL {session.version} is too old", "Upgrade to 14 or later.")
    level, standby = session.query("SELECT current_setting('wal_level'), pg_is_in_recovery()")[0]
    if standby:
        yield Finding("The server is a standby", "Point the URL at the primary.")
    if level != "logical":
        fix = "ALTER SYSTEM SET wal_level = logical; then restart the server."
        if session.value("SELECT current_setting('rds.logical_replication', true) IS NOT NULL"):
            fix = "Set rds.logical_replication to 1 in the parameter group; then reboot."
        yield Finding(f"wal_level is {level}", fix)
    if session.encoding in ("SQL_ASCII", "MULE_INTERNAL"):
        yield Finding(
            f"The database {session.settings.database} has the encoding {session.encoding}, which has no"
            " conversion to Unicode",
            "Dump it and restore it into a database that declares its encoding.",
        )


def _replication(session: Session, user: str) -> Iterator[Finding]:
    allowed, slots, senders = session.query(
        "SELECT EXISTS (SELECT FROM pg_roles WHERE rolname = current_user AND (rolsuper OR rolreplication)"
        "   OR rolname = 'rds_replication' AND pg_has_role(oid, 'MEMBER')),"
        " current_setting('max_replication_slots')::int - (SELECT count(*) FROM pg_replication_slots),"
        " current_setting('max_wal_senders')::int - (SELECT count(*) FROM pg_stat_replication)"
    )[0]
    settings = session.settings
    if not allowed:
        amazon = session.query("SELECT 1 FROM pg_roles WHERE rolname = 'rds_replication'")
        fix = f"GRANT rds_replication TO {user};" if amazon else f"ALTER ROLE {user} REPLICATION;"
        yield Finding(f"{user} may not replicate", fix)
    try:
        held = slot.read(session)
    except TailraceError as error:
        yield Finding(error.cause, error.remedy)
        return
    if not held and not settings.own_slot:
        create = f"SELECT pg_create_logical_replication_slot('{settings.slot}', 'pgoutput');"
        yield Finding(f"The slot {settings.slot} does not exist", create, fatal=not settings.spec.owner)
    if not held and slots <= 0:
        yield Finding("No replication slot is free", "Raise max_replication_slots; then restart the server.")
    if senders <= 0 and not (held and held.holder):
        yield Finding("No WAL sender is free", "Raise max_wal_senders; then restart the server.")
    if held and held.lost:
        problem = f"The slot {settings.slot} has lost the WAL that it needs"
        yield Finding(problem, "The next run makes it again and repairs every table.", fatal=False)
    if warning := slot.retention(session):
        yield warning


def _publication(session: Session, publication: Publication, user: str) -> Iterator[Finding]:
    name, database = quote(publication.name), quote(session.settings.database)
    if publication.oid:
        return
    if not publication.own:
        yield Finding(f"The publication {name} does not exist", f"CREATE PUBLICATION {name} FOR TABLE ...;")
    elif not session.value("SELECT has_database_privilege(current_database(), 'CREATE')"):
        yield Finding(
            f"{user} may not create a publication", f"GRANT CREATE ON DATABASE {database} TO {user};"
        )


def _tables(session: Session, publication: Publication, tables: list[Table], user: str) -> Iterator[Finding]:
    rights = {
        oid: rest
        for oid, *rest in session.query(
            "SELECT oid, has_schema_privilege(relnamespace, 'USAGE'), has_table_privilege(oid, 'SELECT'),"
            " row_security_active(oid), pg_has_role(relowner, 'USAGE'), relowner::regrole::text"
            " FROM pg_class WHERE oid = ANY(%s::oid[])",
            [[table.oid for table in tables]],
        )
    }
    for table in tables:
        usable, readable, filtered, owned, owner = rights[table.oid]
        name, schema = quote(table.id.schema, table.id.name), quote(table.id.schema)
        if table.problem:
            yield replace(table.problem, fatal=False)
        if not usable:
            yield Finding(
                f"{user} may not use the schema {schema}", f"GRANT USAGE ON SCHEMA {schema} TO {user};"
            )
        if not readable:
            yield Finding(f"{user} may not read {table.id}", f"GRANT SELECT ON {name} TO {user};")
        if filtered:
            yield Finding(f"Row-level security hides rows of {table.id}", f"ALTER ROLE {user} BYPASSRLS;")
        if publication.own and not owned and table.members.keys() - publication.tables.keys():
            yield Finding(
                f"{user} may not publish {table.id}",
                f"GRANT {owner} TO {user}; or have the owner make a publication, and add ?publication=NAME.",
            )
        if table.left_out:
            problem = (
                f"{table.id} is copied without {', '.join(table.left_out)}: generated, and not in the log"
            )
            yield Finding(problem, "Compute it again with a transform's `projection`.", fatal=False)
