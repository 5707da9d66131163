"""Filling sinks from the journal: `reset`, and a run whose source is down."""

from __future__ import annotations

from dataclasses import replace

from tailrace.cli.checking import preflight
from tailrace.cli.output import count, show
from tailrace.cli.setup import Setup
from tailrace.config import Config
from tailrace.journal.planner import Reload
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError, Unavailable
from tailrace.outlets.sending import takes
from tailrace.plugins import is_stream, open_stream


def preflight_or_outage(config: Config, last: Config | None) -> Unavailable | None:
    """A source that worked in the last run and is down now must not keep the journal from the sinks."""
    try:
        preflight(config, last)
    except Unavailable as error:
        if last is None or len(last.sources) != 1 or config.owned_by("").sources != last.sources:
            raise
        preflight(replace(config, sources=()), last)
        return error
    return None


def reset(setup: Setup, name: str) -> None:
    sinks = {sink.name: sink for sink in setup.config.sinks}
    if name not in sinks:
        raise ConfigError(f"There is no sink '{name}'", f"The sinks are: {', '.join(sinks) or 'none'}.")
    plans, url = Plans(setup.journal, name), sinks[name].url
    if not is_stream(url) and not plans.is_released():
        show(f"Sink {name} fills {count(_reload_all(plans), 'table')} again with its next batch.")
    elif is_stream(url) and takes(open_stream(sinks[name]).style) == "times":
        raise ConfigError(
            f"Readers of the differential sink {name} would count every row twice",
            "Give it a new name and a new destination: it then starts from the journal's beginning.",
        )
    elif plans.lease().holder() or not plans.rewind():
        raise ConfigError(f"Sink {name} is running", "Stop the pipeline first.")
    else:
        again = ", and sends every event again" * ("outbox" in sinks[name].options)
        show(f"Sink {name} starts from the journal's beginning at the next run{again}.")


def _reload_all(plans: Plans) -> int:
    held = plans.held()
    names = [
        (track, state.table)
        for track, segment in plans.last()[0].end.items()
        for state in Track(plans.journal, track).state(segment).tables.values()
        if state.delivered and state.status != "gone" and (track, state.table) not in held
    ]
    for name in names:
        plans.reloads.send(Reload(*name, whole=True))
    return len(names)
