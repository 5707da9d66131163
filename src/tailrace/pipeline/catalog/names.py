"""Names in a catalog. One that Hive would refuse or fold to lower case gets a digest of itself."""

from __future__ import annotations

import hashlib
import re

from tailrace.model.errors import TailraceError
from tailrace.model.schema import Schema, TableId
from tailrace.model.sql import quoted

_LONGEST = 128
_PLAIN = re.compile(rf"[a-z0-9_]{{1,{_LONGEST}}}")
# A name that merely looks changed is changed too, so no two names meet.
_CHANGED = re.compile(r".*__x[0-9a-f]{10}")
_RESERVED = ("global_temp", "information_schema", "_delta_log")


def digest(*parts: str) -> str:
    return hashlib.sha256(ascii(parts).encode()).hexdigest()[:20]


def quote(*names: str) -> str:
    return ".".join(map(quoted, names))


def table_name(table: TableId) -> tuple[str, str]:
    """The namespace and the name in it."""
    return _fit(table.namespace), _fit(table.name)


def check_columns(table: TableId, schema: Schema) -> None:
    seen: dict[str, str] = {}
    for column in schema.columns:
        if (other := seen.setdefault(column.name.lower(), column.name)) != column.name:
            raise TailraceError(
                f"{table} has the columns {other!r} and {column.name!r}, and a catalog ignores case",
                "Rename one of them, or exclude the table.",
            )


def _fit(name: str) -> str:
    if _PLAIN.fullmatch(name) and not _CHANGED.fullmatch(name) and name not in _RESERVED:
        return name
    suffix = f"__x{digest(name)[:10]}"
    return re.sub(r"[^a-z0-9_]+", "_", name.lower())[: _LONGEST - len(suffix)] + suffix
