"""Finding a journal's tables by the names that people type."""

from __future__ import annotations

from collections.abc import Sequence
from difflib import get_close_matches

from tailrace.journal.records import TableState
from tailrace.journal.root import Journal
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError
from tailrace.model.schema import TableId
from tailrace.model.spec import Rule, matches


def find_tables(
    journal: Journal, patterns: Sequence[str], *, databases: bool = False
) -> dict[Track, list[TableState]]:
    """The tables that match any pattern, which may name `databases` too. With none, all that are followed."""

    def names(pattern: str, table: TableId) -> bool:
        return Rule(pattern, True).covers(table) if databases else matches(pattern, table)

    known = {
        track: sorted(track.state().tables.values(), key=lambda t: t.table) for track in Track.all(journal)
    }
    tables = [state.table for states in known.values() for state in states]
    for pattern in patterns:
        if not any(names(pattern, table) for table in tables):
            raise ConfigError(f"No table in the journal matches '{pattern}'", hint(pattern, tables))

    def chosen(state: TableState) -> bool:
        return any(names(p, state.table) for p in patterns) if patterns else state.status != "gone"

    return {track: found for track, states in known.items() if (found := list(filter(chosen, states)))}


def hint(pattern: str, tables: Sequence[TableId]) -> str:
    """What to say of a pattern that matches none of `tables`."""
    names = [str(table) for table in tables]
    spellings = {table.name: str(table) for table in reversed(tables)} | {name: name for name in names}
    if close := get_close_matches(pattern, spellings, 1, cutoff=0.5):
        return f"Did you mean '{spellings[close[0]]}'?"
    if not names:
        return "There are no tables yet."
    return f"Patterns are globs over names such as '{names[0]}'."
