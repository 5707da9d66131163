"""The ways in which differential topics have been named. A topic must keep its tables and their keys."""

from __future__ import annotations

from collections.abc import Collection

from tailrace.formats.topics import topic_of
from tailrace.gateway.ledger import Ledger
from tailrace.journal.shapes import Name
from tailrace.journal.store import Store
from tailrace.model.errors import ConfigError
from tailrace.model.names import source_of
from tailrace.model.style import Style


def fix_naming(store: Store, style: Style, tables: Collection[Name]) -> None:
    """Readers go on from their offsets, and would meet retractions of rows that they never got."""
    ledger, naming = (
        Ledger(store, "namings", Style),
        Style(routes=style.routes, topic_prefix=style.topic_prefix),
    )
    while naming not in (earlier := list(ledger.after(0))):
        new = _collections(naming, tables)
        for old in (_collections(each, tables) for each in earlier):
            for topic in sorted(topic for topic in old.keys() & new.keys() if old[topic] != new[topic]):
                raise ConfigError(
                    f"The differential topic {topic} has been served with other tables or key columns",
                    "Put the routes back, or give that topic a new name.",
                )
        ledger.create(len(earlier) + 1, naming)


def _collections(style: Style, tables: Collection[Name]) -> dict[str, dict[Name, object]]:
    found: dict[str, dict[Name, object]] = {}
    for track, table in tables:
        to = topic_of(style, source_of(track), table)
        found.setdefault(to.name, {})[track, table] = (to.tenancy, to.values, to.mixed, to.keep_removed)
    return found
