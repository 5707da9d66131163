"""Getting a Spark session. The output of one of Tailrace's own goes to a file."""

from __future__ import annotations

import logging
import os
import re
import shlex
import shutil
import sys
import warnings
import zlib
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext, __version__
from pyspark.errors import PySparkException
from pyspark.java_gateway import launch_gateway
from pyspark.logger import PySparkLogger
from pyspark.sql import SparkSession

from tailrace.config import SparkSpec
from tailrace.journal.store import open_store
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.spec import Secret
from tailrace.pipeline.jobs import death_of
from tailrace.pipeline.kit import SETTING
from tailrace.plugins import scheme_in
from tailrace.sandbox.java import ensure_java

PLUGINS = "_TAILRACE_PLUGINS"  # tells the workers' daemon which to load
_LARGEST_LOG = 64 << 20
_SUBMITTED = "PYSPARK_GATEWAY_PORT"  # spark-submit sets it
_OF_THE_LAUNCHER = ("spark.driver.memory",)
_REDACTION, _SPARKS_REDACTION = "spark.redaction.regex", "(?i)secret|password|token|access[.]?key"

_DEFAULTS = {
    "spark.app.name": "tailrace",
    "spark.driver.memory": "2g",
    "spark.log.level": "WARN",
    "spark.ui.showConsoleProgress": "false",
    "spark.scheduler.mode": "FAIR",  # so that a long snapshot does not keep sinks waiting
    "spark.sql.execution.arrow.maxRecordsPerBatch": "64",  # a record is itself a batch of megabytes
    "spark.sql.execution.arrow.maxBytesPerBatch": "512k",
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
    "spark.python.daemon.module": "tailrace.pipeline.daemon",
    "spark.sql.codegen.wholeStage": "false",
    "spark.sql.adaptive.enabled": "false",
    # With several jobs a second, what Spark keeps of finished ones would be most of the heap.
    "spark.ui.retainedJobs": "100",
    "spark.ui.retainedStages": "100",
    "spark.sql.ui.retainedExecutions": "100",
    "spark.cleaner.periodicGC.interval": "5min",
}


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def is_own_and_local(spec: SparkSpec) -> bool:
    """Whether `spark_session` will start a JVM whose workers have our environment and our packages."""
    elsewhere = SparkSession.getActiveSession() or _SUBMITTED in os.environ or _remote(spec)
    return not elsewhere and (spec.master or "local").partition("[")[0] == "local"


@contextmanager
def spark_session(
    spec: SparkSpec,
    log: Path,
    capture_tasks: int,
    supplied: SparkSession | None = None,
    urls: Iterable[str] = (),
) -> Iterator[SparkSession]:
    """The caller's, Spark Connect's or spark-submit's. Otherwise our own, by default local.

    `urls` are those of the sources and sinks that it will serve.
    """
    _prepare_log(log)
    if supplied := supplied or SparkSession.getActiveSession():
        with _borrowed(supplied, spec) as spark, _mortal(spark):
            yield spark
        return
    remote = _remote(spec)
    try:
        spark = _connected(remote, spec) if remote else _started(spec, log, capture_tasks, urls)
    except TailraceError:
        raise
    except Exception as error:
        logging.getLogger("pyspark").exception("Spark did not start")
        where = f"with master {spec.master.partition(';')[0]}" if spec.master else "here"
        raise TailraceError(f"Spark did not start {where}", f"See {log} for the reason.") from error
    try:
        with _mortal(spark):
            yield spark
    finally:
        with suppress(Exception):  # the JVM may be dead
            spark.stop()


@contextmanager
def _mortal(spark: SparkSession) -> Iterator[None]:
    """Any call to Spark may be the one that finds it dead."""
    try:
        yield
    except Exception as error:
        if isinstance(error, TailraceError) or (death := death_of(spark)) is None:
            raise
        raise death from error


def _remote(spec: SparkSpec) -> str:
    address = spec.master or os.environ.get("SPARK_REMOTE", "")
    return address if address.startswith("sc://") else ""


def _started(spec: SparkSpec, log: Path, capture_tasks: int, urls: Iterable[str]) -> SparkSession:
    """A local master has a slot for each core and one more for each capture task."""
    if _SUBMITTED in os.environ:
        SparkContext._ensure_initialized()
        conf = SparkConf()
        for name, value in _DEFAULTS.items():
            if name not in _OF_THE_LAUNCHER:
                conf.setIfMissing(name, value)
        return SparkSession(SparkContext(conf=conf.setAll(list(_revealed(spec.conf).items()))))
    ensure_java()
    master = spec.master or f"local[{max(2, cores()) + capture_tasks},4]"
    local = _local_defaults(urls) if is_own_and_local(spec) else {}
    settings = {**_DEFAULTS, **local, **spec.conf, "spark.master": master}
    # These go on the JVM's command line, where anyone can read them.
    conf = SparkConf(loadDefaults=False).setAll([(k, v) for k, v in settings.items() if isinstance(v, str)])
    if _is_this_python(os.environ.get("PYSPARK_PYTHON", sys.executable)):
        os.environ["PYSPARK_PYTHON"] = _local_python(log.parent) if local else sys.executable
    with log.open("ab") as output:
        gateway = launch_gateway(conf, {"stdout": output, "stderr": output})  # type: ignore[no-untyped-call]
    secrets = _revealed({name: value for name, value in settings.items() if isinstance(value, Secret)})
    context: Any = SparkContext(conf=conf.setAll(list(secrets.items())), gateway=gateway)
    # When the JVM dies, PySpark's listener for it would print a traceback beside our own message.
    context._accumulatorServer.handle_error = lambda *_: logging.getLogger("pyspark").exception("No JVM")
    return SparkSession(context)


def _local_defaults(urls: Iterable[str]) -> dict[str, str]:
    # The JVM mostly passes bytes along. So its optimising compiler costs more than it saves, and nearly all
    # that it allocates dies at once, which a small nursery keeps in the processor's cache.
    java = f"-XX:TieredStopAtLevel=1 -XX:+UseParallelGC -XX:MaxNewSize={min(48 * cores(), 256)}m"
    schemes = ",".join(sorted(set(map(scheme_in, urls))))
    return {
        **_LOCAL_DEFAULTS,
        "spark.driver.defaultJavaOptions": java,
        f"spark.executorEnv.{PLUGINS}": schemes,
    }


def _revealed(conf: Mapping[str, str | Secret]) -> dict[str, str]:
    """With what makes Spark hide each secret in its UI and its event log, whatever its name."""
    plain = {name: value.reveal() if isinstance(value, Secret) else value for name, value in conf.items()}
    if names := [re.escape(name) for name, value in conf.items() if isinstance(value, Secret)]:
        plain[_REDACTION] = "|".join([plain.get(_REDACTION, _SPARKS_REDACTION), *names])
    return plain


def _connected(address: str, spec: SparkSpec) -> SparkSession:
    try:
        from pyspark.sql.connect.session import SparkSession as Connect
    except ImportError:
        raise ConfigError("Spark Connect's client is missing", "pip install 'tailrace[connect]'") from None
    spark: Any = Connect.builder.remote(address).create()
    spark.client.set_retry_policies([])  # or a server that is down is waited for, for a quarter of an hour
    _set(spark, spec)
    return spark  # type: ignore[no-any-return]


@contextmanager
def _borrowed(supplied: SparkSession, spec: SparkSpec) -> Iterator[SparkSession]:
    """Our settings do not outlast the run, and where a session can be copied they never touch it."""
    if ".connect." not in type(supplied).__module__:
        active = SparkSession.getActiveSession()
        own = SparkSession(supplied.sparkContext, supplied._jsparkSession.cloneSession())
        try:
            _set(own, spec)
            yield own
        finally:  # making one makes it the active one
            if active:
                SparkSession._activeSession = SparkSession._instantiatedSession = active
                active._jvm.SparkSession.setActiveSession(active._jsparkSession)  # type: ignore[union-attr]
        return
    names, before = [*_DEFAULTS, *spec.conf, SETTING], supplied.conf.getAll
    try:
        _set(supplied, spec)
        yield supplied
    finally:
        for name in names:
            with suppress(Exception):
                supplied.conf.set(name, before[name]) if name in before else supplied.conf.unset(name)


def _set(spark: SparkSession, spec: SparkSpec) -> None:
    """On a session that is already running."""
    spark.conf.get("spark.sql.session.timeZone")  # fails if it cannot be reached
    for name, value in _DEFAULTS.items():
        with suppress(Exception):  # a platform may forbid any of them
            if name.startswith("spark.sql."):
                spark.conf.set(name, value)
    for name, setting in spec.conf.items():
        try:
            spark.conf.set(name, setting.reveal() if isinstance(setting, Secret) else setting)
        except PySparkException:
            raise ConfigError(
                f"{name} cannot be set on a session that is already running",
                "Set it where the session is started, and take it out of spark.conf.",
            ) from None


def _is_this_python(name: str) -> bool:
    """A virtual environment's is a link to one that has other packages, so the folder must be the same."""
    found, ours = Path(shutil.which(name) or name).absolute(), Path(sys.executable)
    return found.parent == ours.parent and found.resolve() == ours.resolve()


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
    root = logging.getLogger()  # py4j logs to it. An earlier run in this process has left its handler
    for earlier in [each for each in root.handlers if each.name == __name__]:
        root.removeHandler(earlier)
        earlier.close()
    handler.name = __name__
    root.addHandler(handler)
    for name in ("SQLQueryContextLogger", "DataFrameQueryContextLogger"):  # they print errors that we handle
        PySparkLogger.getLogger(name).handlers = [handler]  # with none, Python would print them itself
    warnings.filterwarnings("ignore", module="pyspark")
