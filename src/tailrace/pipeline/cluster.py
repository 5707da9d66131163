"""A session made ready for a pipeline: it has the secrets, and its slots and executors have been checked."""

from __future__ import annotations

import signal
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from pyspark.sql import SparkSession

from tailrace.config import Config
from tailrace.journal import Journal
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.sink import SessionSink
from tailrace.pipeline import slots
from tailrace.pipeline.jobs import Spark
from tailrace.pipeline.kit import Kit
from tailrace.pipeline.session import cores, is_own_and_local, spark_session
from tailrace.pipeline.shaping import query
from tailrace.plugins import is_stream, open_sink, open_source, open_stream


def usual_tasks(config: Config) -> int:
    """One for each partition, up to this machine's cores."""
    sources = [open_source(source) for source in config.sources]
    return max(
        1, min(cores(), sum(cores() if source.grows else len(source.partitions()) for source in sources))
    )


@contextmanager
def open_cluster(
    config: Config, journal: Journal, log: Path, captures: bool, supplied: SparkSession | None = None
) -> Iterator[Spark]:
    local, interrupt = not supplied and is_own_and_local(config.spark), signal.getsignal(signal.SIGINT)
    wanted = (config.spark.tasks or 0) if captures else 0
    tasks = (wanted or usual_tasks(config)) * captures
    urls = [source.url for source in config.sources] + [sink.url for sink in config.sinks]
    with spark_session(config.spark, log, tasks, supplied, urls) as session:
        if threading.current_thread() is threading.main_thread():
            signal.signal(signal.SIGINT, interrupt)  # PySpark's own would cancel capture
        spark = Spark(session, cores(), Kit(journal), inherits=local)
        spark.share(config.secrets())
        paths = [sink.url.partition(":")[2] for sink in config.sinks]
        folders = [path for path in paths if path.startswith("/") and not path.startswith("//")]
        slots.inspect(spark, journal, max(wanted, int(captures)), folders)
        if not local:
            spark.parallelism = max(2, (slots.slots(spark) or cores()) - wanted)
        for spec in (spec for spec in config.sinks if spark.connect and is_stream(spec.url)):
            if open_stream(spec).at_driver:
                raise ConfigError(
                    f"Over Spark Connect, sink {spec.name} would print on the server", "Use 'tailrace tail'."
                )
        for spec in config.sinks:
            for transform in (each for each in spec.policy.transforms if each.computes):
                query.check(spark, spec.name, transform)
        for sink in (open_sink(spec) for spec in config.sinks if not is_stream(spec.url)):
            if isinstance(sink, SessionSink):
                sink.attach(spark)
                for finding in (finding for finding in sink.check() if finding.fatal):
                    raise TailraceError(finding.problem, finding.fix)
        yield spark
