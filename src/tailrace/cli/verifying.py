"""The commands that compare and mend: `verify` and `repair`."""

from __future__ import annotations

import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING

from tailrace.capture.catching import Catching, caught_up
from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.feed import Feed
from tailrace.cli.outcome import Tables, held_by_sinks, none_failed, none_held
from tailrace.cli.output import count, say, show
from tailrace.cli.setup import Setup
from tailrace.cli.starting import start_pipeline, start_spark
from tailrace.cli.viewing import none_stuck
from tailrace.journal.plans import Plans
from tailrace.journal.requests import Request, inbox
from tailrace.journal.select import find_tables
from tailrace.journal.shapes import Name
from tailrace.journal.track import Track
from tailrace.journal.verification import LISTED, Mismatch, Verification, save_verification
from tailrace.model.errors import TailraceError
from tailrace.model.schema import TableId
from tailrace.model.spec import Rule, argument, decision
from tailrace.model.views import TRACK, ViewSpec
from tailrace.reconcile.copies import refill_damaged, verify_sink
from tailrace.reconcile.verdict import Verdict
from tailrace.reconcile.verify import verify_source

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark

_Results = dict[Feed, dict[TableId, dict[str, Verdict]]]  # by the two sides compared
_SOURCE = "source and journal"
_QUERY = "query and journal"


def repair(setup: Setup, patterns: Sequence[str]) -> bool:
    chosen = _choose(setup, patterns)
    with start_spark(setup, captures=True) as spark:
        views = _views(setup, patterns)
        return _repair(setup, spark, chosen, chosen, views, views)


def verify(setup: Setup, patterns: Sequence[str], mend: bool) -> bool:
    _choose(setup, patterns)  # a mistyped name should not wait for Spark
    with start_spark(setup, captures=mend) as spark:
        results, failures = compare(setup, spark, patterns)
        reached = none_failed(failures)
        views = compare_views(setup, spark, patterns)
        outcome = remember(setup, patterns, results, views, failures)
        total = outcome.tables
        wrong = [view for view, verdicts in views.items() if not all(v.equal for v in verdicts.values())]
        unequal = _where(results, lambda verdicts: not all(verdict.equal for verdict in verdicts.values()))
        names = [str(table) for tables in unequal.values() for table in tables] + [
            view.name for view in wrong
        ]
        if not names:
            show(f"Verified {count(total, 'table')}: no difference.")
            return reached
        failed = f"{len(names):,} of {count(total, 'table')} failed."
        if not mend:
            show(f"{failed} To mend: tailrace repair {' '.join(map(argument, names))}")
            return False
        show(failed)
        to_read = _where(results, lambda verdicts: not verdicts[_SOURCE].equal)
        to_compute = [view for view in wrong if not views[view][_QUERY].equal]
        if repaired := _repair(setup, spark, to_read, unequal, to_compute, wrong):
            _save(setup, replace(outcome, repaired=True))
        return repaired and reached


def remember(
    setup: Setup,
    patterns: Sequence[str],
    results: _Results,
    views: dict[ViewSpec, dict[str, Verdict]],
    failures: Sequence[TailraceError],
) -> Verification:
    """Leave the outcome in the journal, for the status."""
    named = with_names(results, views)
    mismatches = [
        Mismatch(name, sides, each.missing, each.extra, each.changed, each.problem)
        for name, verdicts in named
        for sides, each in verdicts.items()
        if not each.equal
    ]
    outcome = Verification(
        time.time(),
        tuple(patterns),
        len(named),
        sum(next(iter(verdicts.values())).rows for _, verdicts in named),
        sum(not all(each.equal for each in verdicts.values()) for _, verdicts in named),
        tuple(mismatches[:LISTED]),
        tuple(map(str, failures[:LISTED])),
    )
    _save(setup, outcome)
    return outcome


def with_names(
    results: _Results, views: dict[ViewSpec, dict[str, Verdict]]
) -> list[tuple[str, dict[str, Verdict]]]:
    """Tables of different sources may have the same name."""
    named = [(str(table), verdicts) for of in results.values() for table, verdicts in of.items()]
    return named + [(view.name, verdicts) for view, verdicts in views.items()]


def _save(setup: Setup, outcome: Verification) -> None:
    try:
        save_verification(setup.journal.store, outcome)
    except TailraceError as error:
        say(f"Warning: the status will not show this verification: {error}")


def compare(setup: Setup, spark: Spark, patterns: Sequence[str]) -> tuple[_Results, list[TailraceError]]:
    with Crew() as crew:
        crew.start(partial(capture, setup.fleet, crew.stopped))
        catching = Catching(crew, setup.fleet)
        watches = {feed.track: watch for feed, watch in catching.all(caught_up).items()}
        chosen = _choose(setup, patterns)  # only now, for capture may have found new tables

        def against_source(feed: Feed) -> dict[TableId, dict[str, Verdict]]:
            verdicts = verify_source(spark, watches[feed.track], chosen[feed])
            return {table: {_SOURCE: verdicts[table]} for table in chosen[feed]}

        results = catching.each(against_source, [feed for feed in chosen if feed.track in watches])
        names = {(feed.track.name, t): found for feed, of in results.items() for t, found in of.items()}
        _add_sinks(setup, spark, names)
        for (_, table), verdicts in names.items():
            _show_verdicts(table, verdicts)
    return results, catching.failures


def compare_views(setup: Setup, spark: Spark, patterns: Sequence[str]) -> dict[ViewSpec, dict[str, Verdict]]:
    if not (views := _views(setup, patterns)):
        return {}
    from tailrace.pipeline.views.verifying import verify_views

    results = {view: {_QUERY: verdict} for view, verdict in verify_views(spark, setup.journal, views).items()}
    known = Track(setup.journal, TRACK).state().tables
    names = {(TRACK, view.table): results[view] for view in views if view.table in known}
    _add_sinks(setup, spark, names)
    for view, verdicts in results.items():
        _show_verdicts(view.table, verdicts)
    return results


def _add_sinks(setup: Setup, spark: Spark, verdicts: dict[Name, dict[str, Verdict]]) -> None:
    from tailrace.pipeline.shaping.checking import verify_shaped

    for sink in setup.config.sinks:
        for name, verdict in verify_shaped(spark, setup.journal, sink, list(verdicts)).items():
            verdicts[name][f"journal and its shaped rows for {sink.name}"] = verdict
        for name, verdict in verify_sink(spark, setup.journal, sink, list(verdicts)).items():
            verdicts[name][f"journal and {sink.name}"] = verdict


def _where(results: _Results, test: Callable[[dict[str, Verdict]], bool]) -> Tables:
    found = {
        feed: [t for t, verdicts in tables.items() if test(verdicts)] for feed, tables in results.items()
    }
    return {feed: tables for feed, tables in found.items() if tables}


def _repair(
    setup: Setup,
    spark: Spark,
    to_read: Tables,
    chosen: Tables,
    to_compute: Sequence[ViewSpec],
    views: Sequence[ViewSpec],
) -> bool:
    """Read some of the `chosen` tables again, compute some of the `views`, and mend all in every sink."""
    for feed, tables in to_read.items():
        inbox(feed.track).send(Request(repair=tuple(tables)))
    names = [(feed.track.name, table) for feed, tables in chosen.items() for table in tables]
    names += [(TRACK, view.table) for view in views]
    if to_compute:
        inbox(Track(setup.journal, TRACK)).send(Request(repair=tuple(view.table for view in to_compute)))
    for sink in setup.config.sinks:
        Plans(setup.journal, sink.name).reshape(names)
    with start_pipeline(setup, spark) as (_, pipeline):
        reached = {feed.track for feed in pipeline.drain()}
        for sink in setup.config.sinks:
            for _, table in refill_damaged(spark, setup.journal, sink, names):
                say(f"{table} differs in sink {sink.name}, and is filled again from the journal.")
        failures = list(pipeline.failures)
        pipeline.drain()
    states = {feed: feed.track.state().tables for feed in chosen}
    held = {
        feed: [t for t in tables if states[feed][t].readable or states[feed][t].paused]
        for feed, tables in chosen.items()
    }
    none_failed(failures)
    sound = (
        all([none_held(held), none_stuck(setup, views)])
        and all(feed.track in reached for feed in chosen)
        and held_by_sinks(setup).isdisjoint(names)
    )
    if sound:
        show(f"Repaired {count(len(names), 'table')}.")
    return sound


def _choose(setup: Setup, patterns: Sequence[str]) -> Tables:
    found = find_tables(setup.journal, patterns, databases=True)
    return {feed: [state.table for state in found[feed.track]] for feed in setup.feeds if feed.track in found}


def _views(setup: Setup, patterns: Sequence[str]) -> list[ViewSpec]:
    rules = [Rule(pattern, True) for pattern in patterns]
    return [view for view in setup.config.views if not rules or decision(rules, view.table)]


def _show_verdicts(table: TableId, verdicts: dict[str, Verdict]) -> None:
    if all(verdict.equal for verdict in verdicts.values()):
        show(f"{table}: equal, {count(next(iter(verdicts.values())).rows, 'row')}")
    for sides, verdict in verdicts.items():
        if verdict.problem:
            show(f"{table}: {sides} could not be compared: {verdict.problem}")
        elif not verdict.equal:
            numbers = f"{verdict.missing:,} missing, {verdict.extra:,} extra, {verdict.changed:,} changed"
            show(f"{table}: {sides} DIFFER: {numbers}")
            for example in verdict.examples:
                show(f"  {example}")
        elif verdict.behind:
            show(f"  {sides}: equal as far as delivered; {count(verdict.behind, 'row image')} still to come")
