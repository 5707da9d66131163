"""All of it is public, as `tailrace.Pipeline`: see docs/pyspark.md."""

from __future__ import annotations

from concurrent.futures import FIRST_COMPLETED, Future, wait
from contextlib import suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self, Unpack

from tailrace import config
from tailrace.api.code import name_of
from tailrace.capture.crew import Crew, Stopped, in_background
from tailrace.cli import checking, looking, replaying, running, verifying
from tailrace.cli.monitoring import Monitor
from tailrace.cli.reloading import Reloader
from tailrace.cli.setup import Arguments, Setup, begin, last_run, owned
from tailrace.cli.starting import start_spark
from tailrace.config.arguments import nodes
from tailrace.config.typed import Top
from tailrace.journal import Journal
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.observe.picture import SinkTableStatus, Status, TableStatus
from tailrace.reconcile.verdict import Verdict
from tailrace.views.report import ViewStatus

if TYPE_CHECKING:
    from pyspark.sql import SparkSession

_NO_FILE = Reloader(Arguments(), None, None)


class Pipeline:
    """What a configuration file says, run on your session. The keyword arguments are the file's keys.

    Making one checks them, and reaches no server. As a context manager, it runs in the background.
    """

    def __init__(self, session: SparkSession, /, **settings: Unpack[Top]) -> None:
        if not hasattr(session, "readStream"):
            raise ConfigError("Pipeline's first argument is not a SparkSession", "Give your session first.")
        self._session, root = session, nodes(settings, "Pipeline", name_of)
        if (master := root.at(["spark", "master"])).key == "spark.master":
            raise master.error("The session has a master already", "Remove it.")
        self._config = config.load(root)
        checking.check_settings(self._config)
        self._background: _Background | None = None

    @property
    def journal(self) -> str:
        """Its absolute path or its URL, for the data source, `read_lake` and the commands."""
        return self._config.journal

    def run_once(self) -> None:
        """Deliver all that is committed now. Raises `TailraceError` if anything is held or has failed."""
        setup, outage = self._begin()
        if not running.run(setup, True, _NO_FILE, outage):
            raise outage or self._trouble("Not everything was delivered")

    def start(self) -> Self:
        """Follow the sources in the background. Returns once that is under way."""
        if self._background:
            raise ConfigError("This Pipeline has been started", "Call stop() first.")
        self._background = _Background(*self._begin())
        try:
            self._background.await_start()
        except BaseException:
            self.stop()
            raise
        return self

    def wait(self, timeout: float | None = None) -> bool:
        """Whether it has ended within so many seconds. Raises the failure that ended it."""
        return self._background is None or self._background.wait(timeout)

    def stop(self) -> None:
        """Returns once it has ended, and raises the failure that ended it earlier. It can start again."""
        background, self._background = self._background, None
        if background:
            background.stop()

    def __enter__(self) -> Self:
        return self.start()

    def __exit__(self, *_: object) -> None:
        self.stop()

    def status(self, *tables: str) -> Status:
        """What `tailrace status --json` gives, as attributes."""
        return looking.status_of(self._resume(), tables)

    def verify(self, *tables: str) -> dict[str, dict[str, Verdict]]:
        """The differences, by table and then by the two sides compared. Empty if all are equal."""
        setup = self._resume()
        checking.reach(setup.config.sources)
        with start_spark(setup, captures=False) as spark:
            results, failures = verifying.compare(setup, spark, tables)
            if failures:
                raise failures[0]
            views = verifying.compare_views(setup, spark, tables)
        verifying.remember(setup, tables, results, views, failures)
        found: dict[str, dict[str, Verdict]] = {}
        for name, verdicts in verifying.with_names(results, views):
            for sides, verdict in (each for each in verdicts.items() if not each[1].equal):
                found.setdefault(name, {}).setdefault(sides, verdict)  # sources may have namesakes
        return found

    def repair(self, table: str, *more: str) -> None:
        """Read tables again, deliver the difference, and fill a sink's table again if it is damaged."""
        setup = self._resume()
        checking.reach(setup.config.sources)
        if not verifying.repair(setup, [table, *more]):
            raise self._trouble("Not everything was repaired")

    def _begin(self) -> tuple[Setup, Unavailable | None]:
        settings = owned(self._config)
        if not settings.sources:
            raise ConfigError("No source is given", "Add source=URL, or use 'tailrace serve'.")
        if not (settings.sinks or settings.serve):
            raise ConfigError("No sink is given", "Add one, such as sink='delta:./lake'.")
        with Monitor(settings).alarmed():
            outage = replaying.preflight_or_outage(settings, last_run(settings))
        return replace(begin(settings), session=self._session), outage

    def _resume(self) -> Setup:
        journal = Journal.open(self.journal)
        return Setup(self._config.owned_by(journal.id), journal, session=self._session)

    def _trouble(self, what: str) -> TailraceError:
        now = self.status()
        errors = [*now.errors, *(p.error for p in now.partitions), *(sink.error for sink in now.sinks)]
        held: list[TableStatus | ViewStatus | SinkTableStatus] = [
            *(t for p in now.partitions for t in p.tables if t.state in ("snapshot", "repair", "doubted")),
            *(view for view in now.views if view.cause),
            *(t for sink in now.sinks for t in sink.tables if t.cause),
        ]
        if held:
            return TailraceError(f"{what}: {held[0].name} is held, as {held[0].cause}", held[0].remedy)
        return TailraceError(what, next(filter(None, errors), "Standard error has the cause."))


class _Background:
    """A run in a thread."""

    def __init__(self, setup: Setup, outage: Unavailable | None) -> None:
        self._crew = Future[Crew]()
        self._ended = in_background(lambda: self._run(setup, outage))

    def await_start(self) -> None:
        either: list[Future[Any]] = [self._crew, self._ended]
        wait(either, return_when=FIRST_COMPLETED)
        self.wait(0)

    def wait(self, timeout: float | None) -> bool:
        if ended := bool(wait([self._ended], timeout).done):
            self._ended.result()
        return ended

    def stop(self) -> None:
        self._crew.add_done_callback(lambda crew: crew.result().stop())
        self._ended.result()

    def _run(self, setup: Setup, outage: Unavailable | None) -> None:
        with suppress(Stopped):
            if not running.run(setup, False, _NO_FILE, outage, self._crew.set_result):
                raise TailraceError("Not everything was delivered", "status() has the cause.")
