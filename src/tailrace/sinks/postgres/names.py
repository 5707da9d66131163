"""Names in the destination. One that PostgreSQL would cut short or refuse gets a digest of itself."""

from __future__ import annotations

import hashlib
import re

from tailrace.model.schema import TableId

OWN_SCHEMA = "_tailrace"
_LONGEST = 63  # bytes
_SYSTEM_COLUMNS = ("tableoid", "xmin", "cmin", "xmax", "cmax", "ctid")
# A name that merely looks changed is changed too, so no two names meet.
_CHANGED = re.compile(r".*~[0-9a-f]{12}", re.DOTALL)


def digest(*parts: str) -> str:
    return hashlib.sha256(repr(parts).encode()).hexdigest()[:12]


def quote(*names: str) -> str:
    return ".".join('"' + name.replace('"', '""') + '"' for name in names)


def column_name(name: str) -> str:
    return _fit(name, name in _SYSTEM_COLUMNS)


def table_name(table: TableId) -> tuple[str, str]:
    """The schema and the name in it."""
    space = table.namespace
    if space.startswith("pg_"):
        return _changed(f"_{space}", space), _fit(table.name)
    return _fit(space, space in (OWN_SCHEMA, "information_schema")), _fit(table.name)


def key_name(table: TableId) -> str:
    """Indexes share their names with tables, so the usual `t_pkey` might be another table's."""
    return _changed(table.name, "key", table.name)


def _fit(name: str, reserved: bool = False) -> str:
    if reserved or not 0 < len(name.encode()) <= _LONGEST or "\0" in name or _CHANGED.fullmatch(name):
        return _changed(name, name)
    return name


def _changed(stem: str, *identity: str) -> str:
    start = stem.replace("\0", "").encode()[: _LONGEST - 13].decode(errors="ignore")
    return f"{start}~{digest(*identity)}"
