"""Asking sources for their partitions, without waiting for one that is slow."""

from __future__ import annotations

import time
from collections.abc import Sequence
from concurrent.futures import Future
from dataclasses import dataclass, field

from tailrace.capture.crew import contained, in_background
from tailrace.capture.roster import Roster
from tailrace.journal.lease import Report
from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source

DISCOVERY_SECONDS = 3.0


@dataclass
class _Search:
    """For one source's partitions."""

    spec: SourceSpec
    found: Future[Sequence[str]]
    grows: bool
    began: float = field(default_factory=time.monotonic)


class Discovery:
    def __init__(self) -> None:
        self._searches: dict[str, _Search] = {}
        self._answered: dict[str, SourceSpec] = {}
        self.partitions: dict[str, Sequence[str]] = {}  # of each source that has answered, or failed to
        self.errors: dict[str, Report] = {}

    @property
    def current(self) -> bool:
        """Whether every source has been asked under its present spec."""
        return all(self._answered.get(name) == search.spec for name, search in self._searches.items())

    @property
    def grows(self) -> bool:
        return any(search.grows for search in self._searches.values())

    def look(self, sources: Sequence[SourceSpec], roster: Roster) -> None:
        specs = {source.name: roster.spec(source) for source in sources}
        self._searches = {name: search for name, search in self._searches.items() if name in specs}
        errors = {name: report for name, report in self.errors.items() if name in specs}
        for name, spec in specs.items():
            search = self._searches.get(name)
            if search is None or search.spec != spec:
                search = self._searches[name] = _search(spec)
            if not search.found.done():
                continue
            try:
                self.partitions[name] = search.found.result()
                errors.pop(name, None)
            except Exception as error:  # the partitions that it had go on
                had = (
                    place for place in roster.places.values() if place.source == name and not place.leaving
                )
                self.partitions[name] = [place.partition for place in had]
                errors[name] = Report(error=str(contained(error, "The search")))
            self._answered[name] = spec
            if search.grows and time.monotonic() > search.began + DISCOVERY_SECONDS:
                self._searches[name] = _search(spec)
        self.errors = errors


def _search(spec: SourceSpec) -> _Search:
    source = open_source(spec)
    if source.grows:
        return _Search(spec, in_background(source.partitions), True)
    found: Future[Sequence[str]] = Future()
    found.set_result(source.partitions())
    return _Search(spec, found, False)
