"""Starting Spark and a pipeline on it. PySpark is imported late, so that other commands start without it."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

from tailrace.capture.crew import Crew
from tailrace.cli.output import count, report, say
from tailrace.cli.setup import Setup
from tailrace.cli.viewing import check_new
from tailrace.journal import Journal
from tailrace.observe.news import News
from tailrace.reconcile.cluster import Task

if TYPE_CHECKING:
    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.runner import Run


@contextmanager
def start_spark(setup: Setup, captures: bool) -> Iterator[Spark]:
    from tailrace.pipeline.cluster import open_cluster

    log = _log_folder(setup.journal) / "spark.log"
    if setup.session is None:
        say(f"Starting Spark. Its log is {log}")
    with open_cluster(setup.config, setup.journal, log, captures, setup.session) as spark:
        yield spark


def _log_folder(journal: Journal) -> Path:
    if not journal.store.remote:
        return Path(journal.store.root, "spark")
    folder = Path(tempfile.gettempdir(), f"tailrace-{os.getuid()}-{journal.id}")
    with suppress(OSError):
        folder.mkdir(0o700, exist_ok=True)
        if folder.lstat().st_uid == os.getuid():  # a script is run from it
            return folder
    return Path(tempfile.mkdtemp(prefix="tailrace-"))


def warn_of_slots(spark: Spark, tasks: int | None) -> None:
    from tailrace.pipeline.slots import slots

    if tasks and (there := slots(spark)) is not None and there <= tasks:
        running = count(max(1, there - 1), "capture task")
        say(f"Spark has {count(there, 'slot')}, so it runs only {running} for now.")


@contextmanager
def start_pipeline(setup: Setup, spark: Spark, stays: bool = False) -> Iterator[tuple[Crew, Run]]:
    from tailrace.pipeline.cluster import usual_tasks
    from tailrace.pipeline.runner import Run

    if setup.defines:
        check_new(spark, setup.config)
    with Crew() as crew:
        if setup.is_running():
            if stays:  # a session's first job takes seconds, which a takeover cannot spare
                spark.map("warm up", [Task(os.getpid)])
            say("Another instance is running. This one stands by for whatever that one does not do.")
        pipeline = Run(
            crew, spark, setup.fleet, setup.config.sinks, usual_tasks(setup.config), setup.config.views
        )
        crew.start(partial(report, News(setup.fleet, lambda: pipeline.sinks), crew.stopped))
        pipeline.start()
        yield crew, pipeline
