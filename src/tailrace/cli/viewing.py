"""Checking views before they run. Those that have worked before are held instead, so that all else starts."""

from __future__ import annotations

import tempfile
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.capture.columns.rules import Rules
from tailrace.cli.output import say, show
from tailrace.cli.setup import Setup, with_signals
from tailrace.config import Config
from tailrace.journal import Journal
from tailrace.journal.board import States
from tailrace.journal.track import Track
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import Schema
from tailrace.model.views import TRACK, ViewSpec
from tailrace.plugins import open_source
from tailrace.views.layout import Unfit
from tailrace.views.ledger import check_track
from tailrace.views.progress import Names, digest, has_views, stored
from tailrace.views.report import statuses

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark
    from tailrace.views.recipe import Recipe


def check_text(config: Config) -> None:
    """What can be told without Spark."""
    if Journal.exists(config.journal):
        journal = Journal.open(config.journal)
        if config.views:
            check_track(journal)
        elif any(source.name == TRACK for source in config.sources) and has_views(journal):
            raise ConfigError(f"This journal keeps views under the name {TRACK}", "Give the source another.")
    _schemas(config, _untried(config))


def check_new(spark: Spark, config: Config) -> None:
    list(_recipes(spark, config, _untried(config)))


def check_all(config: Config) -> None:
    """For `tailrace check`, which starts Spark only if there are views."""
    check_text(config)
    if not config.views:
        return
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.session import spark_session

    with (
        tempfile.TemporaryDirectory() as logs,
        spark_session(config.spark, Path(logs, "spark.log"), 0) as session,
    ):
        for view, recipe in _recipes(Spark(session, 1), config, config.views):
            key, anchor = (
                ", ".join(c.name for c in each) for each in (recipe.schema.key_columns, recipe.anchor)
            )
            show(f"view {view.name}: ready, {f'key ({key})' if key else 'no key'}, recomputed by ({anchor})")


def none_stuck(setup: Setup, views: Sequence[ViewSpec]) -> bool:
    """Says which are not up to date. What is paused does not count."""
    sound, pauses = True, setup.fleet.roster().paused
    for view in statuses(setup.journal, States(setup.journal).of, views, pauses) if views else ():
        if view.cause:
            say(f"{view.name} {'is held' if view.state == 'held' else 'waits'}: {view.cause}. {view.remedy}")
            sound &= view.state == "waiting" and view.cause.endswith(" is paused")
    return sound


def _untried(config: Config) -> list[ViewSpec]:
    if not (
        config.views and Journal.exists(config.journal) and has_views(journal := Journal.open(config.journal))
    ):
        return list(config.views)
    known = stored(journal, Track(journal, TRACK).state())
    tried = {(table, progress.basis.query) for table, progress in known.items() if progress.basis}
    return [view for view in config.views if (view.table, digest(view.query)) not in tried]


def _recipes(spark: Spark, config: Config, views: Sequence[ViewSpec]) -> Iterator[tuple[ViewSpec, Recipe]]:
    if not (found := _schemas(config, views)):
        return
    from tailrace.pipeline.queries import Session
    from tailrace.pipeline.views.planning import plan
    from tailrace.views.query import parse

    session = Session(spark)
    for view, schemas in found.items():
        with _about(view):
            yield view, plan(session, parse(view.query), schemas)


def _schemas(config: Config, views: Sequence[ViewSpec]) -> dict[ViewSpec, list[Schema]]:
    """Of each one's inputs, as the sources have them. Nothing if one is down."""
    if not views:
        return {}
    from tailrace.views.query import parse  # late, as sqlglot would slow down every command

    for view in views:
        with _about(view):
            parse(view.query)
    specs, found = {source.name: source for source in with_signals(config)}, {}
    try:
        sources = {name: open_source(spec) for name, spec in specs.items()}
        tables = [
            (name, t) for name, source in sources.items() for t in source.tables() if t in specs[name].tables
        ]
        names, taken = Names(tables), {f"{table.namespace}.{table.name}".lower() for _, table in tables}
        for view in views if sources else ():
            with _about(view):
                if view.name.lower() in taken:
                    raise Unfit("a captured table has its name", "Give it another.")
                inputs = [names.find(reference.parts) for reference in parse(view.query).references]
            schemas = [(s, table, sources[s].schemas([table]).get(table)) for s, table in inputs]
            if all(schema for _, _, schema in schemas):
                found[view] = [Rules(specs[s]).apply(t, schema, None) for s, t, schema in schemas if schema]
    except ConfigError:
        raise
    except TailraceError:
        return {}
    return found


@contextmanager
def _about(view: ViewSpec) -> Iterator[None]:
    try:
        yield
    except Unfit as error:
        raise ConfigError(
            f"View {view.name} cannot be kept up to date: {error.cause}", error.remedy
        ) from None
