"""A Spark session of Tailrace's own, whose output goes to a file."""

from __future__ import annotations

import logging
import os
import shlex
import sys
import warnings
import zlib
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from pyspark import SparkConf, SparkContext, __version__
from pyspark.java_gateway import launch_gateway
from pyspark.sql import SparkSession

from tailrace.config import SparkSpec
from tailrace.journal.store import open_store
from tailrace.model.errors import TailraceError
from tailrace.model.spec import Secret
from tailrace.sandbox.java import ensure_java

_LARGEST_LOG = 64 << 20

_DEFAULTS = {
    "spark.app.name": "tailrace",
    "spark.driver.memory": "2g",
    "spark.log.level": "WARN",
    "spark.ui.showConsoleProgress": "false",
    "spark.scheduler.mode": "FAIR",  # so that a long snapshot does not keep sinks waiting
    "spark.sql.execution.arrow.maxRecordsPerBatch": "64",  # a record is itself a batch of megabytes
    "spark.sql.streaming.minBatchesToRetain": "2",
    "spark.sql.streaming.pollingDelay": "50ms",
    "spark.sql.session.timeZone": "UTC",
}
_STREAMING = "org.apache.spark.sql.execution.streaming" + ("" if __version__ < "4.1" else ".checkpointing")
_LOCAL_DEFAULTS = {
    # Without Hadoop's native library, the default starts several processes for each file that it writes.
    "spark.sql.streaming.checkpointFileManagerClass": f"{_STREAMING}.FileSystemBasedCheckpointFileManager",
    "spark.driver.host": "127.0.0.1",
    "spark.driver.bindAddress": "127.0.0.1",
    "spark.ui.enabled": "false",  # it would listen on every address
    # The JVM only passes bytes along, so its optimising compiler costs more than it saves.
    "spark.driver.defaultJavaOptions": "-XX:TieredStopAtLevel=1 -XX:+UseParallelGC",
    "spark.python.daemon.module": "tailrace.pipeline.daemon",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


@contextmanager
def spark_session(spec: SparkSpec, log: Path, capture_tasks: int) -> Iterator[SparkSession]:
    """By default local, with a slot for each core and one more for each capture task."""
    ensure_java()
    master = spec.master or f"local[{max(2, cores()) + capture_tasks},4]"
    local = _LOCAL_DEFAULTS if master.partition("[")[0] == "local" else {}
    settings = {**_DEFAULTS, **local, **spec.conf, "spark.master": master}
    # These go on the JVM's command line, where anyone can read them.
    conf = SparkConf(loadDefaults=False).setAll([(k, v) for k, v in settings.items() if isinstance(v, str)])
    secrets = [(k, v.reveal()) for k, v in settings.items() if isinstance(v, Secret)]
    _prepare_log(log)
    if "PYSPARK_PYTHON" not in os.environ:
        os.environ["PYSPARK_PYTHON"] = _local_python(log.parent) if local else sys.executable
    try:
        with log.open("ab") as output:
            gateway = launch_gateway(conf, {"stdout": output, "stderr": output})  # type: ignore[no-untyped-call]
        spark = SparkSession(SparkContext(conf=conf.setAll(secrets), gateway=gateway))
    except Exception as error:
        logging.getLogger("pyspark").exception("Spark did not start")
        raise TailraceError(
            f"Spark did not start with master {master}", f"See {log} for the reason."
        ) from error
    try:
        yield spark
    finally:
        with suppress(Exception):  # the JVM may be dead
            spark.stop()


def _local_python(folder: Path) -> str:
    """This Python, with our own search path rather than Spark's.

    Spark puts its archives first. Every worker would compile the code in them anew, and read their indexes
    again before every task.
    """
    path = shlex.quote(os.environ.get("PYTHONPATH", ""))
    script = f'#!/bin/sh\nPYTHONPATH={path} exec {shlex.quote(sys.executable)} "$@"\n'.encode()
    name = f"python-{zlib.crc32(script):08x}"
    open_store(folder).create(name, [script])
    with suppress(OSError):
        (folder / name).chmod(0o755)
    return str(folder / name) if os.access(folder / name, os.X_OK) else sys.executable


def _prepare_log(log: Path) -> None:
    try:
        log.parent.mkdir(parents=True, exist_ok=True)
        if log.exists() and log.stat().st_size > _LARGEST_LOG:
            log.replace(log.with_suffix(".old.log"))
        handler = logging.FileHandler(log)
    except OSError as error:
        raise TailraceError(
            f"Cannot write {log}: {error.strerror}", "Free some space, or allow writing."
        ) from None
    logging.raiseExceptions = False  # on a full disk, a failure to log must not hide the cause
    logging.getLogger().addHandler(handler)  # py4j logs to the root logger
    warnings.filterwarnings("ignore", module="pyspark")
