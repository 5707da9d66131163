"""Settings of a sink of messages that cannot change once it has sent something."""

from __future__ import annotations

from tailrace.formats.topics import topic_of
from tailrace.journal import Journal, codec
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError
from tailrace.model.style import Style


def check_scheme(journal: Journal, sink: str, style: Style) -> None:
    plan, _ = Plans(journal, sink).last()
    old = codec.load(Style, journal.store, _file(sink))
    if not plan.number or old == style:
        return
    remedy = "Put that back, or give the sink a new name: it then starts from the journal's beginning."
    if old is None:
        raise ConfigError(f"Sink {sink} has been writing tables, and would now send messages", remedy)
    if "differential" not in (old.family, style.family):
        return
    # A retraction must go where its row went, and look the same.
    if old.format != style.format:
        raise ConfigError(
            f"Sink {sink} has had the format {old.format or 'of its own'}, not {style.format}", remedy
        )
    for name, segment in plan.end.items():
        source = name.partition("/")[0]
        for table in (t.table for t in Track(journal, name).state(segment).tables.values() if t.delivered):
            if (before := topic_of(old, source, table)) != topic_of(style, source, table):
                raise ConfigError(
                    f"The differential sink {sink} has routed {table} otherwise, to {before.name}", remedy
                )


def fix_scheme(journal: Journal, sink: str, style: Style) -> None:
    check_scheme(journal, sink, style)
    if codec.load(Style, journal.store, _file(sink)) != style:
        journal.store.replace(_file(sink), codec.dump(style))


def _file(sink: str) -> str:
    return f"sinks/{sink}/style.json"
