"""Where a sink puts each table. The first route that matches decides; without one, a table keeps its name."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass
from functools import lru_cache

from tailrace.model.names import source_of
from tailrace.model.schema import TableId

BUILT_IN = ("source", "database", "schema", "table")
MOST_GAPS = 4  # in one part of a name; matching takes time to that power
_PLACEHOLDER = re.compile(r"\{([A-Za-z_][A-Za-z0-9_]*)\}")


@dataclass(frozen=True, slots=True)
class Route:
    """`pattern` is `[source:][database.][schema.]table`, with `{placeholders}` and `*`."""

    pattern: str
    to: str
    keep_removed: bool = False  # the rows of a merged table's member that is gone

    def match(self, source: str, table: TableId) -> dict[str, str] | None:
        """The values of its placeholders, if it is for the table."""
        parts = _compiled(self.pattern)
        spellings: dict[int, list[tuple[str, ...]]] = {
            2: [(table.name,)],
            3: [(table.database, table.name), *[(table.schema, table.name)] * bool(table.schema)],
            4: [(table.database, table.schema, table.name)] * bool(table.schema),
        }
        for names in spellings[len(parts)]:
            found = [part.fullmatch(name) for part, name in zip(parts, (source, *names), strict=True)]
            if all(found):
                return {key: value for each in filter(None, found) for key, value in each.groupdict().items()}
        return None

    def apply(self, source: str, table: TableId) -> tuple[dict[str, str], dict[str, str]] | None:
        """If it is for the table: the values that `to` may use, and those of `pattern` that it leaves out."""
        if (found := self.match(source, table)) is None:
            return None
        known = dict(zip(BUILT_IN, (source, table.database, table.schema, table.name), strict=True)) | found
        return known, {key: value for key, value in found.items() if f"{{{key}}}" not in self.to}

    @property
    def mixes(self) -> bool:
        """Whether it may send tables of different names to one place."""
        last = _parts(self.pattern)[1][-1]
        if "{table}" in self.to and "{table}" not in self.pattern:
            return False
        return "*" in last or any(f"{{{name}}}" not in self.to for name in _PLACEHOLDER.findall(last))

    def check(self, to_topic: bool = False) -> None:
        """Raises `ValueError` with the cause."""
        names = _PLACEHOLDER.findall(self.pattern)
        for text in (self.pattern, self.to):
            if re.search(r"[{}]", _PLACEHOLDER.sub("", text)):
                raise ValueError("A placeholder is a name in braces, such as {tenant}")
        source, parts = _parts(self.pattern)
        if len(parts) > 3 or not all([source, *parts]):
            raise ValueError("'from' must be a table's name of up to three parts")
        if any(part.count("{") + part.count("*") > MOST_GAPS for part in (source, *parts)):
            raise ValueError(f"A part of 'from' has more than {MOST_GAPS} placeholders and stars")
        if len({name.lower() for name in names}) < len(names):
            raise ValueError("'from' has a placeholder twice")
        if to_topic and not re.fullmatch(r"[A-Za-z0-9._-]+", _PLACEHOLDER.sub("_", self.to)):
            raise ValueError("'to' must be a topic's name: placeholders, and A-Z a-z 0-9 . _ -")
        if not to_topic and (self.to.count(".") != 1 or not all(self.to.split(".")) or "*" in self.to):
            raise ValueError("'to' must be a namespace, a dot and a name, with no *")
        if unknown := [name for name in _PLACEHOLDER.findall(self.to) if name not in (*names, *BUILT_IN)]:
            raise ValueError(f"'to' has {{{unknown[0]}}}, which is neither in 'from' nor one of the built-in")


@dataclass(frozen=True, slots=True)
class Destination:
    """With `tenancy`, the table is merged with others, and has `values` in those leading key columns."""

    table: TableId
    tenancy: tuple[str, ...] = ()
    values: tuple[str, ...] = ()
    keep_removed: bool = False

    @property
    def place(self) -> tuple[str, str]:
        """Equal for two tables that a sink would write over one another."""
        return self.table.namespace, self.table.name


def destination(routes: Sequence[Route], track: str, table: TableId) -> Destination:
    """`track` is the name of the table's track, or of its source."""
    source = source_of(track)
    for route in routes:
        if (found := route.apply(source, table)) is not None:
            known, left = found
            namespace, name = (part.format_map(known) for part in route.to.split("."))
            return Destination(
                TableId(namespace, name), tuple(left), tuple(left.values()), route.keep_removed
            )
    return Destination(table)


def _parts(pattern: str) -> tuple[str, list[str]]:
    source, colon, rest = pattern.partition(":")
    return (source, rest.split(".")) if colon else ("*", pattern.split("."))


@lru_cache(maxsize=1024)
def _compiled(pattern: str) -> list[re.Pattern[str]]:
    def compiled(part: str) -> re.Pattern[str]:
        pieces = _PLACEHOLDER.split(part)
        pieces[::2] = [re.escape(text).replace(r"\*", ".*") for text in pieces[::2]]
        pieces[1::2] = [f"(?P<{name}>.+?)" for name in pieces[1::2]]
        return re.compile("".join(pieces), re.DOTALL)

    source, parts = _parts(pattern)
    return [compiled(part) for part in (source, *parts)]
