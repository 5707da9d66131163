"""Spark's slots: making sure at the start that there are enough, and running capture tasks in them."""

from __future__ import annotations

import os
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from functools import partial
from importlib.metadata import version
from pathlib import Path
from typing import Any

from pyspark import TaskContext

from tailrace.capture.crew import Crew
from tailrace.capture.task import run_task
from tailrace.journal import Journal
from tailrace.journal.lease import Holder
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.pipeline.jobs import Spark, raise_any
from tailrace.reconcile.cluster import Task

FIRST_SLOT_SECONDS = 120.0
NEXT_SLOT_SECONDS = 30.0
_GROWING_SECONDS = 180.0  # for each further slot, where Spark asks for machines as they are needed


def slots(spark: Spark) -> int | None:
    """How many tasks can run at once. None where that is unknown, or follows demand."""
    if spark.connect or _grows(spark):
        return None
    with suppress(Exception):  # a platform may hide Spark's insides
        context = _context(spark)
        return int(context.maxNumConcurrentTasks(context.resourceProfileManager().defaultResourceProfile()))
    return None


def _grows(spark: Spark) -> bool:
    return spark.session.conf.get("spark.dynamicAllocation.enabled", "false") == "true"


def _context(spark: Spark) -> Any:
    return spark.session.sparkContext._jsc.sc()


def inspect(spark: Spark, journal: Journal, tasks: int, folders: Sequence[str]) -> None:
    """Raise unless `tasks` capture tasks leave a slot, and executors share the journal and the `folders`."""
    found = slots(spark) if spark.inherits else _roll_call(spark, journal, tasks + 1, folders)
    if found is not None and found <= tasks:
        needs = f"{tasks} for capture and one for all else" if tasks else "one"
        raise ConfigError(
            f"Spark has {found} free slot{'s' * (found != 1)}, and Tailrace needs {needs}",
            "Give it more cores, or lower spark.tasks. Two instances on one cluster each need their own.",
        )


def _roll_call(spark: Spark, journal: Journal, count: int, folders: Sequence[str]) -> int:
    """How many of `count` tasks come to run at the same time."""
    store, name = journal.store, f"tmp/roll-{uuid.uuid4().hex}"
    own, answered = Spark(spark.session, count, spark.kit), 0
    store.create(f"{name}/open", [b""])
    with ExitStack() as stack:
        stack.callback(store.delete_folder, name)
        marks = [stack.enter_context(_mark(folder)) for folder in folders]
        tasks = [
            Task(partial(_answer, journal, name, i, marks, version("tailrace")), Task.ALONE)
            for i in range(count)
        ]
        with Crew() as crew:
            crew.start(partial(_call, own, tasks))
            deadline = time.monotonic() + (_GROWING_SECONDS if _grows(spark) else FIRST_SLOT_SECONDS)
            try:
                while answered < count and time.monotonic() < deadline:
                    crew.wait(max(0.1, store.tick))
                    if (now := len(store.names(name)) - 1) > answered:
                        patience = _GROWING_SECONDS if _grows(spark) else NEXT_SLOT_SECONDS
                        answered, deadline = now, time.monotonic() + patience
            finally:
                store.delete(f"{name}/open")
                if answered < count:
                    own.cancel()
    return answered


def _call(spark: Spark, tasks: Sequence[Task]) -> None:
    try:
        raise_any(spark.map("roll call", tasks))
    except Unavailable as error:
        raise TailraceError(
            "Spark's executors cannot run Tailrace",
            "Each needs it installed in the Python that PYSPARK_PYTHON names. Spark's log has the reason.",
        ) from error


def _answer(journal: Journal, name: str, index: int, marks: Sequence[Path], ours: str) -> None:
    store = journal.store
    store.create(f"{name}/{index}", [b""])
    while store.exists(f"{name}/open"):
        time.sleep(max(0.1, store.tick))
    if (theirs := version("tailrace")) != ours:
        raise ConfigError(
            f"An executor has Tailrace {theirs}, and the driver {ours}", "Install the same on all."
        )
    for mark in (mark for mark in marks if not mark.exists()):
        raise ConfigError(
            f"An executor does not see the folder {mark.parent}",
            "Put the sink on S3, GCS or Azure, or on a file system that every machine mounts at that path.",
        )


@contextmanager
def _mark(folder: str) -> Iterator[Path]:
    mark = Path(folder, f".tailrace-{uuid.uuid4().hex}")
    try:
        os.makedirs(folder, exist_ok=True)
        mark.touch()
    except OSError as error:
        raise TailraceError(f"Cannot write in {folder}: {error.strerror}", "Choose another folder.") from None
    try:
        yield mark
    finally:
        mark.unlink(missing_ok=True)


class OnSpark:
    """The director's `Launcher`. Each task is a job of its own, which ends by itself after its last write."""

    def __init__(self, spark: Spark, journal: Journal, usual: int) -> None:
        self._spark, self._journal, self._usual = spark, journal, usual
        self._jobs: dict[str, Spark] = {}
        self._slots: tuple[float, int | None] = (float("-inf"), None)
        self._asked: dict[str, float] = {}

    def room(self, wanted: int | None) -> int:
        if time.monotonic() > self._slots[0] + 1:
            self._slots = time.monotonic(), slots(self._spark)
        if (there := self._slots[1]) is None:
            return wanted or self._usual
        return max(1, min(wanted, there - 1) if wanted else min(self._usual, there // 2))

    def run(self, name: str, stopped: Callable[[], bool]) -> None:
        job = self._jobs[name] = Spark(self._spark.session, 1, self._spark.kit)
        try:
            raise_any(job.map("capture", [Task(partial(_capture, self._journal, name))]))
        except Unavailable:
            time.sleep(0.5)
            raise
        finally:
            del self._jobs[name]

    def is_leaving(self, task: Holder) -> bool:
        """Spark lets a decommissioned executor finish its tasks, and ours never would."""
        if self._spark.inherits or self._spark.connect or time.monotonic() < self._asked.get(task.id, 0) + 1:
            return False
        self._asked = {id: at for id, at in self._asked.items() if at > time.monotonic() - 60}
        self._asked[task.id] = time.monotonic()
        with suppress(Exception):
            scheduler = _context(self._spark).taskScheduler()
            # Py4j would box a small number as an Integer, which the map's Long keys never equal.
            pairs = scheduler.taskIdToExecutorId().mkString(";").split(";")
            executor = dict(pair.split(" -> ") for pair in pairs)[str(task.attempt)]
            return bool(scheduler.getExecutorDecommissionState(executor).isDefined())
        return False

    def abandon(self, name: str) -> None:
        if job := self._jobs.get(name):
            job.cancel()


def _capture(journal: Journal, name: str) -> None:
    context = TaskContext.get()
    if context and not context.attemptNumber():  # in place of Spark's retry, the director starts a new task
        run_task(journal, name, lambda: False, context.taskAttemptId())
