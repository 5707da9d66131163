"""A first configuration for a database."""

from __future__ import annotations

import os
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tailrace.drafting import looking
from tailrace.drafting.columns import rule_for
from tailrace.drafting.draft import Draft, Noted, Raw, reference, tunnel
from tailrace.drafting.patterns import exactly
from tailrace.journal.select import hint
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.names import some
from tailrace.model.schema import Schema, TableId
from tailrace.model.spec import SinkSpec, SourceSpec, matches
from tailrace.plugins import is_stream, open_source

_DESCRIBED = 2000  # tables whose columns are looked at
_SHOWN = 30
_PERSONAL = re.compile(
    r"(^|_)(passw(or)?d|secret|token|ssn|e_?mail|phone|iban|card_?number|birth(day|date)?|dob)(_|$)", re.I
)


def first_draft(spec: SourceSpec, sink: SinkSpec | None, folder: Path) -> Draft:
    source = open_source(spec)
    existing = source.tables()
    for pattern in spec.tables.include:
        if pattern != "*" and not any(matches(pattern, table) for table in existing):
            raise ConfigError(f"No table matches '{pattern}'", hint(pattern, existing))
    tables = sorted(table for table in existing if table in spec.tables)
    schemas = dict(looking.schemas(source, tables[:_DESCRIBED]))
    warnings = [
        f"{'Fix this first' if each.fatal else 'Warning'}: {TailraceError(each.problem, each.fix)}"
        for each in source.check()
    ]
    settings = {
        "journal": Noted(
            ".tailrace", "Every change and all state: a folder, or s3://, gs:// or az://. Back it up."
        ),
        "source": _source(spec, tables, schemas),
        "sinks": _sinks(sink, tables, folder),
    }
    return Draft(settings, ["Next: 'tailrace check', then 'tailrace run'."], warnings)


def address(spec: SourceSpec | SinkSpec, folder: Path) -> dict[str, Any]:
    """A path inside the file's folder is relative, so that the two can move together."""
    scheme, _, rest = spec.url.partition(":")
    url: str = Raw(spec.url)
    if not rest.startswith("//"):
        inside = rest.startswith("/") and Path(rest).is_relative_to(folder)
        url = f"{scheme}:./{os.path.relpath(rest, folder)}" if inside else str(spec.url)
    return {"url": url} | ({"password": reference(spec.password.variable)} if spec.password else {})


def _source(spec: SourceSpec, tables: Sequence[TableId], schemas: dict[TableId, Schema]) -> dict[str, Any]:
    found = address(spec, Path()) | tunnel(spec.ssh)
    if not (spec.password or spec.url.startswith("dynamodb:")):
        found["password"] = Noted(reference("DB_PASSWORD"), "Only the variable's name is stored.", off=True)
    count = f"{len(tables):,} table{'s' * (len(tables) != 1)}"
    if spec.tables.include != ("*",):
        found["tables"] = Noted(list(spec.tables.include), f"These match {count}: {some(tables)}.")
    else:
        names = [exactly(table) for table in tables]
        if len(names) > _SHOWN:
            names = list(dict.fromkeys(f"{exactly(table.database)}.*" for table in tables))[:_SHOWN]
        about = (
            f"All are taken, also those made later. There {'is' if len(tables) == 1 else 'are'} {count} now."
        )
        found["tables"] = Noted(names or ["shop.*"], about, off=True)
    keyless = [table for table, schema in schemas.items() if not schema.key]
    told = keyless and not spec.url.startswith("sqlserver:")  # which gives no keys before it is captured
    about = f" These have no key, which makes their updates costly: {some(keyless)}." if told else ""
    found["exclude"] = Noted(["*.tmp_*"], f"Tables to leave out.{about}", off=True)
    found["snapshot"] = Noted("initial", "Copy the rows, then follow the log. Also never, only or silent.")
    personal = {
        rule_for((table, column.name)): "mask"
        for table, schema in schemas.items()
        for column in schema.columns
        if _PERSONAL.search(column.name) and column.id not in schema.key
    }
    if personal:
        about = "By their names these may be personal. Drop, mask or hash them before the first run."
        found["columns"] = Noted(dict(list(personal.items())[:_SHOWN]), about, off=True)
    found["reads"] = Noted(
        {"parallel": 2, "rate": "20MB/s"}, "Spare the server while tables are read.", off=True
    )
    return found


def _sinks(spec: SinkSpec | None, tables: Sequence[TableId], folder: Path) -> dict[str, Any]:
    own: dict[str, Any] = address(spec, folder) if spec else {"url": "delta:./lake"}
    if spec and is_stream(spec.url):
        own["format"] = Noted("debezium", "Also maxwell, flat or differential.", off=True)
    else:
        own["mode"] = Noted("merge", "A copy of each table. Also soft_delete, append or scd2.", off=True)
    own["every"] = Noted("1m", "The least time between batches.", off=True)
    if stem := _tenants(tables):
        route = [
            {"from": f"{stem}{{tenant}}.{'*.' * bool(tables[0].schema)}{{table}}", "to": "tenants.{table}"}
        ]
        own["route"] = Noted(
            route, f"The databases {stem}* have the same tables, which this merges.", off=True
        )
    kinds = "Sinks are delta:, iceberg:, postgres://, bigquery://, kafka://, files:, https:// or stdout."
    return {spec.name if spec else "lake": Noted(own, kinds)}


def _tenants(tables: Sequence[TableId]) -> str:
    """How the names start of the largest set of databases that have the same tables."""
    names, alike = defaultdict[str, set[str]](set), defaultdict[frozenset[str], list[str]](list)
    for table in tables:
        names[table.database].add(table.name)
    for database, own in names.items():
        alike[frozenset(own)].append(database)
    databases = max(alike.values(), key=len, default=[])
    stem = re.match(r"\w*[_-]|[A-Za-z]*", os.path.commonprefix(databases))  # noqa: RUF071
    return stem[0] if stem and len(databases) > 1 else ""
