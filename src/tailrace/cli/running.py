"""The commands that move data: `run`, `capture`, `repair` and `verify`."""

from __future__ import annotations

import signal
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from functools import partial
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
from tailrace.model.schema import TableId
from tailrace.observe.news import News
from tailrace.observe.status import remedy
from tailrace.reconcile.mender import setbacks
from tailrace.reconcile.verdict import Verdict
from tailrace.reconcile.verify import verify_sink, verify_source

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.runner import Run


def run(setup: Setup, once: bool) -> bool:
    with _until_interrupted(once):
        with _pipeline(setup) as (_, pipeline):
            held = pipeline.drain() if once else pipeline.follow()
        sound = _none_held(held)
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
    for feed, tables in chosen.items():
        inbox(feed.track).send(Request(repair=tuple(tables)))
    with _pipeline(setup) as (spark, pipeline):
        held = pipeline.drain()
        for sink in setup.config.sinks:
            for feed, tables in chosen.items():
                for table, verdict in verify_sink(spark, feed.track, sink, tables).items():
                    if not verdict.equal:
                        say(f"{table} differs in sink {sink.name}, and is filled again from the journal.")
                        Plans(setup.journal, sink.name).reloads.send(Reload(feed.track.name, table))
        pipeline.drain()
    sound = _none_held(
        {feed: [t for t in held.get(feed, ()) if t in tables] for feed, tables in chosen.items()}
    )
    if sound:
        show(f"Repaired {count(sum(map(len, chosen.values())), 'table')}.")
    return sound


def verify(setup: Setup, patterns: Sequence[str]) -> bool:
    _choose(setup, patterns)  # a mistyped name should not wait for Spark
    unequal, total = set(), 0
    with _spark(setup, 0) as spark, Crew() as crew:
        watches = {feed: _watch(crew, feed) for feed in setup.feeds}
        for feed, watch in watches.items():  # to learn of new tables
            with feed.connect() as partition:
                watch.catch_up(partition)
        for feed, tables in _choose(setup, patterns).items():
            checks = {"source and journal": verify_source(spark, watches[feed], tables)}
            for sink in setup.config.sinks:
                checks[f"journal and {sink.name}"] = verify_sink(spark, feed.track, sink, tables)
            total += len(tables)
            for table in tables:
                verdicts = {sides: of_tables[table] for sides, of_tables in checks.items()}
                _show_verdicts(table, verdicts)
                if not all(verdict.equal for verdict in verdicts.values()):
                    unequal.add(table)
    if unequal:
        names = " ".join(map(str, sorted(unequal)))
        show(f"{len(unequal):,} of {count(total, 'table')} failed. To mend: tailrace repair {names}")
    else:
        show(f"Verified {count(total, 'table')}: no difference.")
    return not unequal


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

    log = setup.journal.store.root / "spark" / "spark.log"
    say(f"Starting Spark. Its log is {log}")
    with spark_session(setup.config.spark, log, capture_tasks) as session:
        signal.signal(signal.SIGINT, signal.default_int_handler)  # PySpark's own would cancel capture
        yield Spark(session, cores())


@contextmanager
def _pipeline(setup: Setup) -> Iterator[tuple[Spark, Run]]:
    from tailrace.pipeline.runner import Run

    with _spark(setup, len(setup.feeds)) as spark, Crew() as crew:
        if any(feed.lease("capture").holder() for feed in setup.feeds):
            say("Another instance is running. This one stands by for whatever that one does not do.")
        crew.start(partial(report, News(setup.journal, setup.feeds, setup.config.sinks), crew.stopped))
        pipeline = Run(crew, spark, setup.journal, setup.feeds, setup.config.sinks)
        pipeline.start()
        yield spark, pipeline


@contextmanager
def _until_interrupted(once: bool) -> Iterator[None]:
    """Ctrl-C is the normal end of following, but it leaves `--once` unfinished."""
    with suppress(*([] if once else [KeyboardInterrupt])):
        yield
        return
    say("Stopped. The next run goes on from here.")


def _choose(setup: Setup, patterns: Sequence[str]) -> dict[Feed, list[TableId]]:
    found = find_tables(setup.journal, patterns)
    return {feed: [state.table for state in found[feed.track]] for feed in setup.feeds if feed.track in found}


def _none_held(held: dict[Feed, list[TableId]]) -> bool:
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
