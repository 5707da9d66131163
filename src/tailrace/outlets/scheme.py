"""Settings of a sink of messages that cannot change freely once it has sent something."""

from __future__ import annotations

from dataclasses import dataclass

from tailrace.formats.topics import topic_of
from tailrace.journal import Journal, codec
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError
from tailrace.model.names import source_of
from tailrace.model.source import Finding
from tailrace.model.style import Style

_REMEDY = "Put that back, or give the sink a new name: it then starts from the journal's beginning."


@dataclass(frozen=True, slots=True)
class _Scheme:
    style: Style
    url: str


def check_scheme(journal: Journal, sink: str, style: Style, url: str) -> list[Finding]:
    """Raises `ConfigError` for a change that would make the stream wrong, and gives warnings."""
    plans, old = Plans(journal, sink), codec.load(_Scheme, journal.store, _file(sink))
    if not plans.last()[0].number or old == _Scheme(style, url):
        return []
    if old is None:
        raise ConfigError(f"Sink {sink} has been writing tables, and would now send messages", _REMEDY)
    moved = f"Sink {sink} has sent its earlier changes to {old.url}, and will not send them again"
    if "differential" in (old.style.family, style.family):
        # Another host may be the same destination. Another kind of sink, or another folder, is not.
        if old.url != url and (
            old.url.partition(":")[0].rstrip("s") != url.partition(":")[0].rstrip("s")
            or url.startswith("files:")
        ):
            raise ConfigError(f"{moved}, which the differential format needs", _REMEDY)
        if old.style != style:
            _check_retractions(journal, sink, old.style, style)
    return [Finding(moved, "To start over, give the sink a new name.", False)] * (old.url != url)


def fix_scheme(journal: Journal, sink: str, style: Style, url: str) -> None:
    check_scheme(journal, sink, style, url)
    if codec.load(_Scheme, journal.store, _file(sink)) != _Scheme(style, url):
        journal.store.replace(_file(sink), codec.dump(_Scheme(style, url)))


def _check_retractions(journal: Journal, sink: str, old: Style, new: Style) -> None:
    """One must go where its row went, and look the same."""
    if old.format != new.format:
        raise ConfigError(
            f"Sink {sink} has had the format {old.format or 'of its own'}, not {new.format}", _REMEDY
        )
    plans = Plans(journal, sink)
    plan, done = plans.last()
    unsent = plans.held_after(plan.number).unsent() if done else set()
    topics = {
        (track, state.table): [topic_of(style, source_of(track), state.table) for style in (old, new)]
        for track, segment in plan.end.items()
        for state in Track(journal.on(plan.branch), track).state(segment).tables.values()
        if state.delivered
    }
    taken = {before.name for before, _ in topics.values()}
    for name, (before, after) in topics.items():
        if before != after and (name not in unsent or (after.name != before.name and after.name in taken)):
            raise ConfigError(
                f"The differential sink {sink} has routed {name[1]} otherwise, to {before.name}", _REMEDY
            )


def _file(sink: str) -> str:
    return f"sinks/{sink}/scheme.json"
