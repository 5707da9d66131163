"""The commands that move data: `run`, `capture`, `repair` and `verify`."""

from __future__ import annotations

import os
import shlex
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.capture.catching import Catching
from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.feed import Feed
from tailrace.capture.watch import Watch
from tailrace.cli.output import count, report, say, show
from tailrace.cli.reloading import Reloader
from tailrace.cli.setup import Setup
from tailrace.config import Config
from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.journal.requests import Request, inbox
from tailrace.journal.select import find_tables
from tailrace.journal.setbacks import setbacks
from tailrace.model.errors import TailraceError
from tailrace.model.schema import TableId
from tailrace.observe.news import News
from tailrace.observe.status import remedy
from tailrace.reconcile.cluster import Task
from tailrace.reconcile.copies import refill_damaged, verify_sink
from tailrace.reconcile.verdict import Verdict
from tailrace.reconcile.verify import verify_source

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.runner import Run

_Tables = dict[Feed, list[TableId]]
_Results = dict[Feed, dict[TableId, dict[str, Verdict]]]  # by the two sides compared
_SOURCE = "source and journal"


def run(setup: Setup, once: bool, reloader: Reloader) -> bool:
    with _until_interrupted(once):
        with _spark(setup, captures=True) as spark, _pipeline(setup, spark, not once) as (crew, pipeline):

            def apply(config: Config) -> None:
                spark.share(config.secrets())
                pipeline.sinks = config.sinks
                _warn_of_slots(spark, config.spark.tasks)

            if not once:
                crew.start(partial(reloader.watch, crew, setup, True, apply))
            held = pipeline.drain() if once else pipeline.follow()
        sound = all([_none_failed(pipeline.failures), _none_held(held), not _held_by_sinks(setup)])
        paused = ", but for what is paused" if setup.fleet.roster().paused else ""
        say(f"Up to date{paused}." if sound else "The other tables are up to date.")
        return sound
    return True


def capture_only(setup: Setup, once: bool, reloader: Reloader) -> bool:
    with _until_interrupted(once), Crew() as crew:
        crew.start(partial(report, News(setup.fleet), crew.stopped))
        crew.start(partial(capture, setup.fleet, crew.stopped))
        if not once:
            say("Capturing. Ctrl-C stops.")
            crew.start(partial(reloader.watch, crew, setup, False, lambda config: None))
            crew.wait()
        catching = Catching(crew, setup.fleet)
        held, unread = {}, 0
        for feed, watch in catching.all(_caught_up).items():
            state = watch.state()
            tables = [state.tables[table] for table in sorted(state.unsettled)]
            held[feed] = [table.table for table in tables if table.readable and table.status == "repair"]
            unread += sum(table.status == "snapshot" for table in tables)
        if unread:
            say(f"Changes are kept for {count(unread, 'table')} that 'tailrace run' has yet to read.")
        catching.await_outcomes()
        return all([_none_failed(catching.failures), _none_held(held)])
    return True


def repair(setup: Setup, patterns: Sequence[str]) -> bool:
    chosen = _choose(setup, patterns)
    with _spark(setup, captures=True) as spark:
        return _repair(setup, spark, chosen, chosen)


def verify(setup: Setup, patterns: Sequence[str], mend: bool) -> bool:
    _choose(setup, patterns)  # a mistyped name should not wait for Spark
    with _spark(setup, captures=mend) as spark:
        results, failures = _verify(setup, spark, patterns)
        reached = _none_failed(failures)
        total = sum(map(len, results.values()))
        unequal = _where(results, lambda verdicts: not all(verdict.equal for verdict in verdicts.values()))
        names = [str(table) for tables in unequal.values() for table in tables]
        if not names:
            show(f"Verified {count(total, 'table')}: no difference.")
            return reached
        failed = f"{len(names):,} of {count(total, 'table')} failed."
        if not mend:
            show(f"{failed} To mend: tailrace repair {shlex.join(names)}")
            return False
        show(failed)
        to_read = _where(results, lambda verdicts: not verdicts[_SOURCE].equal)
        return _repair(setup, spark, to_read, unequal) and reached


def _verify(setup: Setup, spark: Spark, patterns: Sequence[str]) -> tuple[_Results, list[TailraceError]]:
    with Crew() as crew:
        crew.start(partial(capture, setup.fleet, crew.stopped))
        catching = Catching(crew, setup.fleet)
        watches = {
            feed.track: watch for feed, watch in catching.all(_caught_up).items()
        }  # to learn of new tables
        chosen = {feed: tables for feed, tables in _choose(setup, patterns).items() if feed.track in watches}
        of_sources = catching.each(
            lambda feed: verify_source(spark, watches[feed.track], chosen[feed]), list(chosen)
        )
        results: _Results = {
            feed: {t: {_SOURCE: of[t]} for t in chosen[feed]} for feed, of in of_sources.items()
        }
        names = {
            (feed.track.name, table): found for feed, of in results.items() for table, found in of.items()
        }
        for sink in setup.config.sinks:
            for name, verdict in verify_sink(spark, setup.journal, sink, list(names)).items():
                names[name][f"journal and {sink.name}"] = verdict
        for (_, table), verdicts in names.items():
            _show_verdicts(table, verdicts)
    return results, catching.failures


def _caught_up(watch: Watch) -> Watch:
    with watch.feed.connect() as partition:
        watch.catch_up(partition)
    return watch


def _where(results: _Results, test: Callable[[dict[str, Verdict]], bool]) -> _Tables:
    found = {
        feed: [t for t, verdicts in tables.items() if test(verdicts)] for feed, tables in results.items()
    }
    return {feed: tables for feed, tables in found.items() if tables}


def _repair(setup: Setup, spark: Spark, to_read: _Tables, chosen: _Tables) -> bool:
    """Read some of the `chosen` tables again, and mend all of them in every sink."""
    for feed, tables in to_read.items():
        inbox(feed.track).send(Request(repair=tuple(tables)))
    names = [(feed.track.name, table) for feed, tables in chosen.items() for table in tables]
    with _pipeline(setup, spark) as (_, pipeline):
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
    _none_failed(failures)
    sound = (
        _none_held(held)
        and all(feed.track in reached for feed in chosen)
        and _held_by_sinks(setup).isdisjoint(names)
    )
    if sound:
        show(f"Repaired {count(len(names), 'table')}.")
    return sound


def _held_by_sinks(setup: Setup) -> set[tuple[str, TableId]]:
    """The news has told of them."""
    return {name for sink in setup.config.sinks for name in Plans(setup.journal, sink.name).held()}


@contextmanager
def _spark(setup: Setup, captures: bool) -> Iterator[Spark]:
    # Imported late, so that the commands that need no Spark start without it.
    from tailrace.pipeline.cluster import open_cluster

    log = _log_folder(setup.journal) / "spark.log"
    say(f"Starting Spark. Its log is {log}")
    with open_cluster(setup.config, setup.journal, log, captures) as spark:
        yield spark


def _log_folder(journal: Journal) -> Path:
    if journal.store.remote:
        return Path(tempfile.gettempdir(), f"tailrace-{os.getuid()}-{journal.id}")
    return Path(journal.store.root, "spark")


def _warn_of_slots(spark: Spark, tasks: int | None) -> None:
    from tailrace.pipeline.slots import slots

    if tasks and (there := slots(spark)) is not None and there <= tasks:
        running = count(max(1, there - 1), "capture task")
        say(f"Spark has {count(there, 'slot')}, so it runs only {running} for now.")


@contextmanager
def _pipeline(setup: Setup, spark: Spark, stays: bool = False) -> Iterator[tuple[Crew, Run]]:
    from tailrace.pipeline.cluster import usual_tasks
    from tailrace.pipeline.runner import Run

    with Crew() as crew:
        if setup.is_running():
            if stays:  # a session's first job takes seconds, which a takeover cannot spare
                spark.map("warm up", [Task(os.getpid)])
            say("Another instance is running. This one stands by for whatever that one does not do.")
        pipeline = Run(crew, spark, setup.fleet, setup.config.sinks, usual_tasks(setup.config))
        crew.start(partial(report, News(setup.fleet, lambda: pipeline.sinks), crew.stopped))
        pipeline.start()
        yield crew, pipeline


@contextmanager
def _until_interrupted(once: bool) -> Iterator[None]:
    """Ctrl-C is the normal end of following, but it leaves `--once` unfinished."""
    with suppress(*([] if once else [KeyboardInterrupt])):
        yield
        return
    say("Stopped. The next run goes on from here.")


def _choose(setup: Setup, patterns: Sequence[str]) -> _Tables:
    found = find_tables(setup.journal, patterns, databases=True)
    return {feed: [state.table for state in found[feed.track]] for feed in setup.feeds if feed.track in found}


def _none_failed(failures: Sequence[TailraceError]) -> bool:
    for error in failures:
        say(str(error))
    return not failures


def _none_held(held: _Tables) -> bool:
    for feed, tables in ((feed, tables) for feed, tables in held.items() if tables):
        states, failures = feed.track.state().tables, setbacks(feed.track)
        for table in tables:
            cure = remedy(feed, states[table], failures.get(table))
            say(f"{table} is held: {states[table].cause or 'it is paused'}. {cure}")
    return not any(held.values())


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
