"""What sources share: a URL's parameters, which databases it takes as partitions, and asking each of them."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from dataclasses import replace
from fnmatch import fnmatchcase
from typing import TypeVar
from urllib.parse import parse_qsl, unquote, urlsplit

from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import TableId
from tailrace.model.source import Finding
from tailrace.model.spec import SourceSpec

T = TypeVar("T")

_AT_ONCE = 8


class Databases:
    """`path` lists names and patterns. If it is empty, the table patterns choose."""

    def __init__(self, spec: SourceSpec, path: str, form: str) -> None:
        typed = path.removeprefix("/").split(",") if path.strip("/") else []
        self.names = [unquote(name) for name in typed if "*" not in name]
        self.patterns = [unquote(name) for name in typed if "*" in name] if typed else None
        if not all(self.names) or len(set(self.names)) < len(self.names):
            raise ConfigError(f"The URL of source {spec.name} must name each of its databases once", form)
        if not typed and not all("." in pattern for pattern in spec.tables.include):
            raise ConfigError(
                f"The URL of source {spec.name} names no database", f"{form} A * in it takes several."
            )
        self._selection = spec.tables
        self.grows = self.patterns != [] or any(rule.on for rule in spec.tables.rules)

    def followed(self, existing: Callable[[], Sequence[str]]) -> list[str]:
        names = dict.fromkeys([*self.names, *(existing() if self.grows else ())])
        return [name for name in names if self._selection.follows(name, self._offers(name))]

    def _offers(self, database: str) -> bool:
        if self.patterns is None:
            return self._selection.names(database)
        return database in self.names or any(fnmatchcase(database, p) for p in self.patterns)


def parameters(query: str, known: Sequence[str], kind: str) -> dict[str, str]:
    given = dict(parse_qsl(query, keep_blank_values=True))
    for name, value in given.items():
        if name not in known:
            raise ConfigError(f"{kind} sources have no parameter {name}", f"Use {', '.join(known)}.")
        if not value:
            raise ConfigError(f"The parameter {name} is empty", "Give it a value, or leave it out.")
    return given


def replica_address(text: str, usual_port: int) -> tuple[str, int]:
    with suppress(ValueError):
        parts = urlsplit(f"//{text}")
        if parts.hostname and parts.netloc == text and "@" not in text:
            return parts.hostname, parts.port or usual_port
    raise ConfigError("replica is not a host and a port", f"Write it as replica=db-02:{usual_port}.")


def all_tables(databases: Sequence[str], ask: Callable[[str], list[TableId]]) -> list[TableId]:
    found = _each(databases, ask).values()
    return sorted(table for tables in found if isinstance(tables, list) for table in tables)


def all_findings(databases: Sequence[str], ask: Callable[[str], list[Finding]]) -> list[Finding]:
    """One that several databases share is given once."""
    owners: dict[Finding, list[str]] = {}
    for database, result in _each(databases, ask).items():
        for finding in result if isinstance(result, list) else [Finding(result.cause, result.remedy)]:
            owners.setdefault(finding, []).append(database)
    return [
        replace(finding, partition=theirs[0]) if len(theirs) == 1 < len(databases) else finding
        for finding, theirs in owners.items()
    ]


def _each(databases: Sequence[str], ask: Callable[[str], list[T]]) -> dict[str, list[T] | TailraceError]:
    """One that fails spoils nothing, unless all do."""

    def of(database: str) -> list[T] | TailraceError:
        try:
            return ask(database)
        except TailraceError as error:
            return error

    with ThreadPoolExecutor(_AT_ONCE) as pool:
        found = dict(zip(databases, pool.map(of, databases), strict=True))
    errors = [error for error in found.values() if isinstance(error, TailraceError)]
    if errors and len(errors) == len(found):
        raise errors[0]
    return found
