"""What a source or a sink is told about itself. Safe to store, log and send: secrets are references."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from fnmatch import translate
from functools import lru_cache
from typing import Any, Literal

from tailrace.model.errors import ConfigError
from tailrace.model.policy import Policy
from tailrace.model.schema import TableId


@dataclass(frozen=True, slots=True)
class Secret:
    """The name of the environment variable that holds a secret."""

    variable: str

    def reveal(self) -> str:
        try:
            return os.environ[self.variable]
        except KeyError:
            raise ConfigError(
                f"The secret ${{{self.variable}}} is not set", f"Export {self.variable} and try again."
            ) from None


@dataclass(frozen=True, slots=True)
class Selection:
    """Globs over `database.table`, or `database.schema.table` and `schema.table` where there are schemas."""

    include: tuple[str, ...] = ("*",)
    exclude: tuple[str, ...] = ()

    def __contains__(self, table: TableId) -> bool:
        return any(matches(p, table) for p in self.include) and not any(
            matches(p, table) for p in self.exclude
        )


def matches(pattern: str, table: TableId) -> bool:
    """Whether a glob names the table. Leading parts of the name may be left out."""
    if pattern == "*":
        return True
    names = [table.name, str(table), *([f"{table.schema}.{table.name}"] if table.schema else [])]
    return pattern in names or any(map(_glob(pattern), names))


@lru_cache(maxsize=4096)
def _glob(pattern: str) -> Callable[[str], object]:
    return re.compile(translate(pattern)).match


@dataclass(frozen=True, slots=True)
class Repairs:
    every: float = 0.0  # seconds between comparisons of each table with its source; 0 for never
    stale_every: float = 60.0  # the least number of seconds between those of stale tables
    approval: bool = False  # whether a table that has been read once is read again only when asked


@dataclass(frozen=True, slots=True)
class Reads:
    """Limits for all reads of one server's tables together."""

    parallel: int = 8
    rate: int = 0  # bytes a second; 0 for no limit


@dataclass(frozen=True, slots=True)
class SourceSpec:
    name: str
    url: str  # without the password. A source's own settings are its query parameters
    password: Secret | None = None
    tables: Selection = Selection()  # narrows the database that the URL names, if it names one
    snapshot: Literal["initial", "never", "only"] = "initial"
    start_at: str | None = None  # where a new journal starts, in the source's own notation
    owner: str = ""  # the journal's id, 32 hex digits, to name things made on the server; empty if none yet
    repair: Repairs = Repairs()
    reads: Reads = Reads()


@dataclass(frozen=True, slots=True)
class SinkSpec:
    name: str
    url: str  # without the password; a local path is absolute
    password: Secret | None = None
    every: float = 0.0  # the least number of seconds between batches
    options: Mapping[str, Any] = field(default_factory=dict)  # the sink's own keys; any value may be a Secret
    owner: str = ""  # the journal's id. With `name`, it marks the tables that this sink may write
    policy: Policy = field(default_factory=Policy)
    journal: str = ""  # its folder or URL, where a sink with no place of its own may stage; set with `owner`
