"""From arguments to a configuration and its journal."""

from __future__ import annotations

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace import config
from tailrace.capture.feed import Feed
from tailrace.capture.fleet import Fleet, Orders
from tailrace.capture.roster import DIRECTOR, Roster, latest
from tailrace.config import Config
from tailrace.journal import Journal
from tailrace.journal.board import TASKS
from tailrace.journal.lease import holders
from tailrace.model.errors import ConfigError
from tailrace.model.spec import SourceSpec

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_URL = re.compile(r"[A-Za-z][A-Za-z0-9+.-]*:")


@dataclass(frozen=True)
class Arguments:
    words: Sequence[str] = ()  # URLs, and for some commands tables
    file: Path | None = None
    journal: str | None = None
    tables: Sequence[str] = ()
    snapshot: str | None = None
    master: str | None = None

    @property
    def urls(self) -> list[str]:
        return [word for word in self.words if _URL.match(word)]

    @property
    def watched(self) -> Path | None:
        """The file that the configuration comes from, if any."""
        default = (
            not (self.words or (self.journal and Journal.exists(self.journal)))
            and config.DEFAULT_FILE.exists()
        )
        return self.file or (config.DEFAULT_FILE if default else None)

    @property
    def patterns(self) -> list[str]:
        return [word for word in self.words if not _URL.match(word)]


@dataclass(frozen=True)
class Setup:
    config: Config
    journal: Journal
    defines: bool = False  # whether the command says what the pipeline is, or only works on it
    session: SparkSession | None = None  # the caller's

    @cached_property
    def fleet(self) -> Fleet:
        return Fleet(self.journal, replace(orders(self.config), complete=self.defines))

    @property
    def feeds(self) -> list[Feed]:
        return list(self.fleet.feeds().values())

    def is_running(self) -> bool:
        return any(duty.startswith(DIRECTOR) for duty in holders(self.journal.store))


def orders(settings: Config) -> Orders:
    outboxes = tuple(pattern for outbox in settings.outboxes() for pattern in outbox.tables)
    sources = tuple(replace(source, outboxes=outboxes) for source in settings.sources)
    return Orders(
        sources, settings.spark.tasks, hash(tuple(settings.secrets().items())), retention=settings.retention
    )


def last_run(settings: Config) -> Config | None:
    return _stored(settings.journal, Arguments())


def with_signals(settings: Config) -> list[SourceSpec]:
    """Its sources, with the tables that signals have added and removed."""
    roster = latest(Journal.open(settings.journal).store) if Journal.exists(settings.journal) else Roster()
    return [roster.spec(source) for source in settings.sources]


def configure(arguments: Arguments) -> Config:
    """For a command that defines the pipeline: what is given, else what the journal remembers."""
    given, stored = _given_and_stored(arguments, arguments.words)
    if given is None:
        if arguments.tables or arguments.snapshot:
            raise ConfigError("--tables and --snapshot need a source", "Give its URL too, or -c FILE.")
        assert stored is not None
        return stored
    if not given.sources:
        raise ConfigError("No source is given", "Add 'source: URL', or use 'tailrace serve'.")
    if stored and not arguments.watched:  # a bare URL cannot name columns, and so must not expose them
        known = {source.name: source for source in stored.sources}
        sources = (
            replace(s, columns=old.columns, hash_key=old.hash_key, ssh=old.ssh)
            if (old := known.get(s.name))
            else s
            for s in given.sources
        )
        # Nor a tunnel, without which the same address may be another server's.
        tunnels = {sink.name: sink.ssh for sink in stored.sinks}
        sinks = (replace(s, ssh=tunnels.get(s.name)) if "://" in s.url else s for s in given.sinks)
        given = replace(
            given, sources=tuple(sources), sinks=tuple(sinks), views=stored.views, retention=stored.retention
        )
    if stored and not (given.sinks or given.serve):
        return replace(given, sinks=stored.sinks, serve=None if arguments.watched else stored.serve)
    return given


def begin(settings: Config) -> Setup:
    """Make the journal if need be, and leave the configuration in it for later commands."""
    journal = Journal.open(settings.journal, create=True)
    journal.save_config(settings.owned_by("").to_json())
    journal.store.sweep()
    for folder in ("leases", TASKS):
        holders(journal.store, folder, sweep=True)
    return Setup(settings.owned_by(journal.id), journal, defines=True)


def owned(settings: Config) -> Config:
    """With the journal's id, if there is a journal yet."""
    return (
        settings.owned_by(Journal.open(settings.journal).id) if Journal.exists(settings.journal) else settings
    )


def resume(arguments: Arguments) -> Setup:
    """For a command on an existing pipeline. Which tables it follows is as last run, whatever is given."""
    given, stored = _given_and_stored(arguments, arguments.urls)
    settings = given or stored
    assert settings is not None
    journal = Journal.open(settings.journal)
    if given and stored:
        access = {source.name: source for source in given.sources}
        bare = not arguments.file and arguments.urls
        sources = tuple(
            replace(
                s,
                url=new.url,
                password=new.password,
                hash_key=new.hash_key or s.hash_key,
                ssh=s.ssh if bare else new.ssh,
            )
            if (new := access.get(s.name))
            else s
            for s in stored.sources
        )
        # A bare URL says how to reach a sink, not that it has no routes.
        known = {sink.name: sink for sink in stored.sinks if bare}
        sinks = tuple(
            replace(known[s.name], url=s.url, password=s.password) if s.name in known else s
            for s in given.sinks
        )
        settings = replace(
            given,
            sources=sources,
            sinks=sinks or stored.sinks,
            serve=given.serve or stored.serve,
            views=stored.views,
            retention=stored.retention if bare else given.retention,
        )
    return Setup(settings.owned_by(journal.id), journal)


def _given_and_stored(arguments: Arguments, urls: Sequence[str]) -> tuple[Config | None, Config | None]:
    """At least one of the two."""
    if len(urls) > 2:
        raise ConfigError("Too many URLs", "Give one source and one sink, or use -c FILE for more.")
    source, sink = [*urls, None, None][:2]
    # A journal named outright is not mixed with a tailrace.yaml that happens to lie here.
    alone = arguments.journal and not (urls or arguments.file) and _stored(arguments.journal, arguments)
    if alone:
        return None, alone
    try:
        given = config.load(
            arguments.file,
            source=source,
            sink=sink,
            journal=arguments.journal,
            tables=arguments.tables,
            snapshot=arguments.snapshot,
            master=arguments.master,
        )
    except config.NoConfig:
        folder = arguments.journal or config.DEFAULT_JOURNAL
        if stored := _stored(folder, arguments):
            return None, stored
        raise ConfigError(
            f"There is no tailrace.yaml here, and no journal in {folder}",
            "Give a source's URL, -c FILE or --journal DIR; 'tailrace demo' shows a pipeline at work.",
        ) from None
    return given, _stored(given.journal, arguments)


def _stored(folder: str, arguments: Arguments) -> Config | None:
    if not Journal.exists(folder):
        return None
    journal = Journal.open(folder)
    if (data := journal.config()) is None:
        return None
    stored = Config.from_json(data)
    spark = replace(stored.spark, master=arguments.master or stored.spark.master)
    return replace(stored, journal=str(journal.store.root), spark=spark)
