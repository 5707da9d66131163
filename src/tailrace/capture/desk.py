"""The director's dealings with signals: acting on each once, and closing it when its effect is complete.

The roster records which have been acted on. All else is read from the journal, so a restart loses nothing.
"""

from __future__ import annotations

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace

from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet
from tailrace.capture.roster import Place, Roster, overrules, relevant
from tailrace.journal.lease import Lease, Report
from tailrace.journal.records import State, TableState
from tailrace.journal.requests import Request, inbox
from tailrace.journal.setbacks import setbacks
from tailrace.journal.signals import Outcome, Signal, Signals
from tailrace.journal.track import Track
from tailrace.model.errors import TailraceError
from tailrace.model.names import source_of
from tailrace.model.spec import Rule
from tailrace.model.views import KIND, TRACK
from tailrace.plugins import open_source

READS = ("snapshot", "repair")


@dataclass
class _Progress:
    version: int  # a roster that has the signal's rules
    done: set[str] = field(default_factory=set)  # tracks
    tables: int = 0
    error: str = ""


class Desk:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._signals = Signals(fleet.journal.store)
        self._open: list[Signal] = []
        self._rules: dict[str, list[Rule]] = {}
        self._progress: dict[str, _Progress] = {}
        self._states: dict[str, State] = {}

    def apply(self, roster: Roster) -> Roster:
        self._open = self._signals.open()
        if not self._open:
            self._states.clear()
        applied = [signal.id for signal in self._open if signal.id in roster.applied]
        for signal in self._open:
            if signal.id in applied:
                continue
            if signal.refused or self._signals.outcome(signal.id):
                self._signals.close(Outcome(signal, 0, signal.refused))
            elif len(self._rules_of(signal, roster)) < len(signal.patterns):
                del self._rules[signal.id]
                self._signals.close(
                    Outcome(signal, 0, "no table matches a pattern in it, so nothing was done.")
                )
            else:
                roster = self._act(signal, roster)
                applied.append(signal.id)
        return replace(roster, applied=tuple(applied))

    def close(self, roster: Roster, reports: Mapping[str, Report]) -> None:
        for signal in (signal for signal in self._open if signal.id in roster.applied):
            progress = self._progress.setdefault(signal.id, _Progress(roster.version))
            rules = self._rules_of(signal, roster)
            feeds = [feed for feed in self._feeds(roster, rules) if feed.track.name not in progress.done]
            places = (
                (feed, roster.places[feed.track.name], reports.get(feed.track.name, Report()))
                for feed in feeds
            )
            if all(self._is_done(signal, *each, progress) for each in places):
                if not self._views_are_done(signal, rules, progress):
                    continue
                if signal.action == "remove":  # counted here, as their partitions have left the roster
                    tracks = Track.all(self._fleet.journal)
                    progress.tables = sum(len(self._covered(rules, track)) for track in tracks)
                self._signals.close(Outcome(signal, progress.tables, progress.error))
                del self._progress[signal.id], self._rules[signal.id]

    def _act(self, signal: Signal, roster: Roster) -> Roster:
        rules = self._rules_of(signal, roster)
        if signal.action in READS:
            for track in Track.all(self._fleet.journal):
                if tables := [t.table for t in self._covered(rules, track) if t.status != "gone"]:
                    inbox(track).send(Request(repair=tuple(tables), afresh=signal.action == "snapshot"))
                    self._fleet.copied.discard(track.name)
        selected, paused = roster.selected, roster.paused
        for rule in rules:
            if signal.action == "add":
                selected = self._with_added(selected, rule)
            elif signal.action == "remove":  # an `add` that it covers counts again when this is undone
                selected = (*(old for old in selected if old.on or not overrules(rule, old)), rule)
            if signal.action in ("pause", "resume", "remove"):
                paused = (*(old for old in paused if not overrules(rule, old)), rule)
        while paused and not paused[0].on:
            paused = paused[1:]
        return replace(roster, selected=selected, paused=paused)

    def _with_added(self, selected: Sequence[Rule], rule: Rule) -> tuple[Rule, ...]:
        """If it only undoes a `remove`, that brings back what was followed before, and no more."""
        rest = tuple(old for old in selected if old.on or not overrules(rule, old))
        specs = {s.name: Roster(selected=rest).spec(s) for s in self._fleet.orders.sources}
        if len(rest) < len(selected) and any(
            state.status == "gone" and state.table in spec.tables
            for track in Track.all(self._fleet.journal)
            if (spec := specs.get(source_of(track.name)))
            for state in self._covered([rule], track)
        ):
            return rest
        return (*(old for old in rest if old != rule), rule)

    def _rules_of(self, signal: Signal, roster: Roster) -> list[Rule]:
        """One for each pattern that is about anything."""
        if signal.id not in self._rules:
            on = signal.action in ("add", "pause")
            rules = [Rule(pattern, on, signal.source, signal.within) for pattern in signal.patterns]
            self._rules[signal.id] = [
                found for r in rules if (found := self._narrowed(r, signal.action, roster))
            ]
        return self._rules[signal.id]

    def _narrowed(self, rule: Rule, action: str, roster: Roster) -> Rule | None:
        """Kept to one database if its pattern starts with that one's name. None if it is about nothing."""
        first = rule.pattern.partition(".")[0]
        literal = not rule.within and not any(wild in first for wild in "*?[")
        if literal and any(place.partition == first for place in roster.places.values()):
            rule = replace(rule, within=first)
            if rule.is_all_of(first):
                return rule
        if action == "add":
            databases = self._offered(rule, first if literal else "")
        else:
            tracks = Track.all(self._fleet.journal)
            databases = {state.table.database for track in tracks for state in self._covered([rule], track)}
        if not databases:
            return None
        return replace(rule, within=first) if literal and first in databases else rule

    def _offered(self, rule: Rule, database: str) -> set[str]:
        """The databases in which the servers have something for a rule that adds."""
        found = set()
        for spec in (spec for spec in self._fleet.orders.sources if rule.source in ("", spec.name)):
            try:
                source = open_source(Roster(selected=(rule,)).spec(spec))
                if database and database in source.partitions():
                    return {database}
                found |= {table.database for table in source.tables() if rule.covers(table)}
            except TailraceError:  # it may well have
                found.add("")
        return found

    def _is_done(self, signal: Signal, feed: Feed, place: Place, report: Report, progress: _Progress) -> bool:
        """With one partition. One that is failing keeps no signal open, and acts on it when it recovers."""
        rules, name = self._rules[signal.id], feed.track.name
        current = not place.leaving and (place.slot is None or report.version >= progress.version)
        if not (current or report.hopeless):
            return False
        tables = self._covered(rules, feed.track)
        if current and (signal.action not in (*READS, "add") or self._is_read(feed, tables, progress)):
            progress.tables += sum(table.status != "gone" for table in tables)
        elif not report.hopeless:
            return False
        elif tables or any(rule.within == feed.partition != "" for rule in rules):
            progress.error = f"it waits for {name}, which is failing: {report.error}"
        progress.done.add(name)
        return True

    def _views_are_done(self, signal: Signal, rules: Sequence[Rule], progress: _Progress) -> bool:
        """Their track has no place in the roster."""
        journal = self._fleet.journal
        if signal.action not in (*READS, "pause", "resume") or journal.kind(TRACK) != KIND:
            return True
        track = Track(journal, TRACK)
        views = {state.table for state in self._covered(rules, track) if state.status != "gone"}
        asked = any(views.intersection(request.repair) for request in inbox(track).pending().values())
        if signal.action in READS and asked and not progress.error and Lease(journal.store, TRACK).holder():
            return False
        progress.tables += len(views)
        return True

    def _is_read(self, feed: Feed, tables: Sequence[TableState], progress: _Progress) -> bool:
        if feed.is_asked_to_repair():
            return False
        # After the inbox, which a request leaves once it is in the state.
        now = self._state(feed.track).tables
        owed = [now[t.table] for t in tables if feed.wants_repair(replace(now[t.table], paused=0))]
        failures = setbacks(feed.track) if owed else {}
        for table in owed:
            setback = failures.get(table.table)
            if setback is None or not setback.ends_waiting(table):
                return False
            progress.error = f"{table.table} cannot be read yet: {setback.error}"
        return True

    def _feeds(self, roster: Roster, rules: Sequence[Rule]) -> Iterator[Feed]:
        for place in roster.places.values():
            if relevant(rules, place.source, place.partition):
                yield Feed.of(self._fleet.journal, roster.sources[place.source], place.partition)

    def _covered(self, rules: Sequence[Rule], track: Track) -> list[TableState]:
        source, _, partition = track.name.partition("/")
        if not (rules := relevant(rules, source, partition)):
            return []
        return [t for t in self._state(track).tables.values() if any(rule.covers(t.table) for rule in rules)]

    def _state(self, track: Track) -> State:
        if track.name not in self._states:
            self._states[track.name] = track.state()
        return track.refresh(self._states[track.name])
