"""The options of the `tailrace` data source. Spark ignores the case of their names."""

from __future__ import annotations

import math
import re
from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from difflib import get_close_matches
from typing import Literal

from tailrace.journal import Journal, moments
from tailrace.journal.records import TableState
from tailrace.journal.select import find_tables
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError
from tailrace.model.names import DEFAULT_JOURNAL

When = datetime | Literal["latest"]

_OF_STREAMS = ("startingAt", "endingAt", "maxRowsPerTrigger", "maxBytesPerTrigger")
_NAMES = {name.lower(): name for name in ("journal", "table", "asOf", *_OF_STREAMS)}
_LEEWAY = timedelta(seconds=moments.PATIENCE / 3)  # for a time from another machine's clock


@dataclass(frozen=True, slots=True)
class Request:
    track: Track
    state: TableState
    as_of: When | None
    starting: When | None
    ending: When | None
    most_rows: float
    most_bytes: float

    @classmethod
    def of(cls, options: Mapping[str, str]) -> Request:
        given = {_known(name): value for name, value in options.items()}
        if not given.get("table"):
            raise ConfigError("No table is named", 'Add .option("table", "database.table").')
        if "asOf" in given and (other := next((name for name in _OF_STREAMS if name in given), None)):
            raise ConfigError(
                f"asOf is for spark.read, and {other} is for spark.readStream", "Remove one of them."
            )
        earliest = given.get("startingAt", "").strip().lower() == "earliest"
        as_of, ending = _when(given, "asOf"), _when(given, "endingAt")
        starting = None if earliest else _when(given, "startingAt", "earliest, ")
        if isinstance(ending, datetime) and starting and (isinstance(starting, str) or ending < starting):
            raise ConfigError("endingAt is before startingAt", "Swap them, or remove one.")
        rows = _amount(given, "maxRowsPerTrigger", "", "10000")
        size = _amount(given, "maxBytesPerTrigger", "kmgt", "64m or 1g")
        track, state = _table(given.get("journal", DEFAULT_JOURNAL), given["table"])
        return cls(track, state, as_of, starting, ending, rows, size)


def _known(name: str) -> str:
    if name.lower() in _NAMES:
        return _NAMES[name.lower()]
    close = get_close_matches(name.lower(), _NAMES, 1, 0.45)
    guess = f"Did you mean '{_NAMES[close[0]]}'? " if close else ""
    raise ConfigError(
        f"The tailrace data source has no option '{name}'",
        f"{guess}Its options are {', '.join(_NAMES.values())}.",
    )


def _table(folder: str, name: str) -> tuple[Track, TableState]:
    tracks = find_tables(Journal.open(folder), [name])
    found = [(track, state) for track, states in tracks.items() for state in states]
    if len(found) > 1:
        names = ", ".join(str(state.table) for _, state in found[:5])
        raise ConfigError(f"'{name}' names more than one table: {names}", "Give one table's full name.")
    return found[0]


def _when(given: Mapping[str, str], name: str, others: str = "") -> When | None:
    if name not in given:
        return None
    if (text := given[name].strip()).lower() == "latest":
        return "latest"
    remedy = f"Write {others}latest, or a time with its zone, such as 2026-03-01T12:00:00Z."
    try:
        when = datetime.fromisoformat(text)
    except ValueError:
        raise ConfigError(f"{name} cannot be '{text}'", remedy) from None
    if when.tzinfo is None:
        raise ConfigError(f"{name} has no time zone, and a data source is not told the session's", remedy)
    if when > datetime.now(UTC) + _LEEWAY:
        raise ConfigError(f"{name} is in the future: {text}", remedy)
    return when


def _amount(given: Mapping[str, str], name: str, units: str, example: str) -> float:
    if name not in given:
        return math.inf
    match = re.fullmatch(r"0*([1-9][0-9]{0,17}) ?(?:([kmgt])i?b?|b)?", given[name].strip().lower())
    if not match or not (units or match[0].isdecimal()):
        raise ConfigError(f"{name} cannot be '{given[name]}'", f"Write an amount above 0, such as {example}.")
    return int(match[1]) << (10 * (units.index(match[2]) + 1) if match[2] else 0)
