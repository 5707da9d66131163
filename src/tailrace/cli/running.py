"""The commands that move data: `run`, `capture`, `repair`, `resume` and `verify`."""

from __future__ import annotations

import shlex
import signal
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.capture.crew import Crew
from tailrace.capture.feed import Feed
from tailrace.capture.task import capture
from tailrace.capture.watch import StillWatch, Watch
from tailrace.cli.output import count, report, say, show
from tailrace.cli.setup import Setup
from tailrace.journal.plans import Plans, Reload
from tailrace.journal.requests import Request, inbox
from tailrace.journal.select import find_tables
from tailrace.model.errors import ConfigError
from tailrace.model.schema import TableId
from tailrace.observe.news import News
from tailrace.observe.status import remedy
from tailrace.reconcile.mender import setbacks
from tailrace.reconcile.verdict import Verdict
from tailrace.reconcile.verify import refill_damaged, verify_sink, verify_source

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.runner import Run

_Tables = dict[Feed, list[TableId]]
_Results = dict[Feed, dict[TableId, dict[str, Verdict]]]  # by the two sides compared
_SOURCE = "source and journal"


def run(setup: Setup, once: bool) -> bool:
    with _until_interrupted(once):
        with _spark(setup, len(setup.feeds)) as spark, _pipeline(setup, spark) as pipeline:
            held = pipeline.drain() if once else pipeline.follow()
        for error in pipeline.unchecked:
            say(str(error))
        sound = _none_held(held) and not pipeline.unchecked and not _held_by_sinks(setup)
        say("Up to date." if sound else "The other tables are up to date.")
        return sound
    return True


def capture_only(setup: Setup, once: bool) -> bool:
    with _until_interrupted(once), Crew() as crew:
        crew.start(partial(report, News(setup.journal, setup.feeds, ()), crew.stopped))
        watches = {feed: _watch(crew, feed) for feed in setup.feeds}
        if not once:
            say("Capturing. Ctrl-C stops.")
            crew.wait()
        held = {}
        for feed, watch in watches.items():
            with feed.connect() as partition:
                tables = watch.catch_up(partition).tables.values()
            held[feed] = [table.table for table in tables if table.status == "repair"]
            if unread := sum(table.status == "snapshot" for table in tables):
                say(f"Changes are kept for {count(unread, 'table')} that 'tailrace run' has yet to read.")
        return _none_held(held)
    return True


def repair(setup: Setup, patterns: Sequence[str]) -> bool:
    chosen = _choose(setup, patterns)
    with _spark(setup, len(setup.feeds)) as spark:
        return _repair(setup, spark, chosen, chosen)


def resume_held(setup: Setup, patterns: Sequence[str]) -> None:
    chosen = {
        (feed.track.name, table) for feed, tables in _choose(setup, patterns).items() for table in tables
    }
    resumed = 0
    for sink in setup.config.sinks:
        plans = Plans(setup.journal, sink.name)
        for (track, table), cause in plans.held().items():
            if (track, table) in chosen:
                plans.reloads.send(Reload(track, table, accept=True))
                show(f"{table} goes on with the next batch of sink {sink.name}. Accepted: {cause}.")
                resumed += 1
    if not resumed:
        raise ConfigError("No sink holds any of these tables", "See 'tailrace status'.")


def verify(setup: Setup, patterns: Sequence[str], mend: bool) -> bool:
    _choose(setup, patterns)  # a mistyped name should not wait for Spark
    with _spark(setup, len(setup.feeds) if mend else 0) as spark:
        results = _verify(setup, spark, patterns)
        total = sum(map(len, results.values()))
        unequal = _where(results, lambda verdicts: not all(verdict.equal for verdict in verdicts.values()))
        names = [str(table) for tables in unequal.values() for table in tables]
        if not names:
            show(f"Verified {count(total, 'table')}: no difference.")
            return True
        failed = f"{len(names):,} of {count(total, 'table')} failed."
        if not mend:
            show(f"{failed} To mend: tailrace repair {shlex.join(names)}")
            return False
        show(failed)
        return _repair(setup, spark, _where(results, lambda verdicts: not verdicts[_SOURCE].equal), unequal)


def _verify(setup: Setup, spark: Spark, patterns: Sequence[str]) -> _Results:
    results: _Results = {}
    with Crew() as crew:
        watches = {feed: _watch(crew, feed) for feed in setup.feeds}
        for feed, watch in watches.items():  # to learn of new tables
            with feed.connect() as partition:
                watch.catch_up(partition)
        for feed, tables in _choose(setup, patterns).items():
            checks = {_SOURCE: verify_source(spark, watches[feed], tables)}
            for sink in setup.config.sinks:
                checks[f"journal and {sink.name}"] = verify_sink(spark, feed.track, sink, tables)
            results[feed] = {t: {sides: of_tables[t] for sides, of_tables in checks.items()} for t in tables}
            for table, verdicts in results[feed].items():
                _show_verdicts(table, verdicts)
    return results


def _where(results: _Results, test: Callable[[dict[str, Verdict]], bool]) -> _Tables:
    found = {
        feed: [t for t, verdicts in tables.items() if test(verdicts)] for feed, tables in results.items()
    }
    return {feed: tables for feed, tables in found.items() if tables}


def _repair(setup: Setup, spark: Spark, to_read: _Tables, chosen: _Tables) -> bool:
    """Read some of the `chosen` tables again, and mend all of them in every sink."""
    for feed, tables in to_read.items():
        inbox(feed.track).send(Request(repair=tuple(tables)))
    with _pipeline(setup, spark) as pipeline:
        held = pipeline.drain()
        for sink in setup.config.sinks:
            for feed, tables in chosen.items():
                for table in refill_damaged(spark, feed.track, sink, tables):
                    say(f"{table} differs in sink {sink.name}, and is filled again from the journal.")
        pipeline.drain()
    held = {feed: [t for t in held.get(feed, ()) if t in tables] for feed, tables in chosen.items()}
    names = {(feed.track.name, table) for feed, tables in chosen.items() for table in tables}
    sound = _none_held(held) and names.isdisjoint(_held_by_sinks(setup))
    if sound:
        show(f"Repaired {count(len(names), 'table')}.")
    return sound


def _held_by_sinks(setup: Setup) -> set[tuple[str, TableId]]:
    """The news has told of them."""
    return {name for sink in setup.config.sinks for name in Plans(setup.journal, sink.name).held()}


def _watch(crew: Crew, feed: Feed) -> Watch:
    """Capture in this process, unless another instance does or the partition is no longer followed."""
    if feed.is_copied():
        return StillWatch(feed, crew.stopped)
    crew.start(partial(capture, feed, crew.stopped))
    return Watch(feed, crew.stopped)


@contextmanager
def _spark(setup: Setup, capture_tasks: int) -> Iterator[Spark]:
    # Imported late, so that the commands that need no Spark start without it.
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.session import cores, spark_session

    log = Path(setup.journal.store.root, "spark", "spark.log")
    say(f"Starting Spark. Its log is {log}")
    with spark_session(setup.config.spark, log, capture_tasks) as session:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # PySpark's own would cancel capture
        yield Spark(session, cores())


@contextmanager
def _pipeline(setup: Setup, spark: Spark) -> Iterator[Run]:
    from tailrace.pipeline.runner import Run

    with Crew() as crew:
        if any(feed.lease("capture").holder() for feed in setup.feeds):
            say("Another instance is running. This one stands by for whatever that one does not do.")
        crew.start(partial(report, News(setup.journal, setup.feeds, setup.config.sinks), crew.stopped))
        pipeline = Run(crew, spark, setup.journal, setup.feeds, setup.config.sinks)
        pipeline.start()
        yield pipeline


@contextmanager
def _until_interrupted(once: bool) -> Iterator[None]:
    """Ctrl-C is the normal end of following, but it leaves `--once` unfinished."""
    with suppress(*([] if once else [KeyboardInterrupt])):
        yield
        return
    say("Stopped. The next run goes on from here.")


def _choose(setup: Setup, patterns: Sequence[str]) -> _Tables:
    found = find_tables(setup.journal, patterns)
    return {feed: [state.table for state in found[feed.track]] for feed in setup.feeds if feed.track in found}


def _none_held(held: _Tables) -> bool:
    for feed, tables in held.items():
        states, failures = feed.track.state().tables, setbacks(feed.track)
        for table in tables:
            say(f"{table} is held: {states[table].cause}. {remedy(feed, states[table], failures.get(table))}")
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
