"""Sessions of our own. A commit's fence and mark are session settings, which no other statement may see."""

from __future__ import annotations

import copy
import threading
import uuid
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass, field
from typing import Any, cast
from weakref import WeakKeyDictionary

import pyarrow as pa
from pyspark.errors import PySparkException
from pyspark.sql import Row, SparkSession

from tailrace.model.errors import TailraceError
from tailrace.pipeline.jobs import Spark

Settings = Mapping[str, str | None]  # None unsets

# What our statements assume, whatever the platform's user has chosen.
_ASSUMED: Settings = {
    "spark.sql.variable.substitute": "false",  # a column may be named ${x}
    "spark.sql.parser.quotedRegexColumnNames": "false",
    "spark.sql.sources.partitionOverwriteMode": "static",
    "spark.sql.execution.arrow.maxRecordsPerBatch": "8192",
    "spark.sql.execution.arrow.maxBytesPerBatch": "64m",
    "spark.databricks.delta.write.txnAppId": None,
    "spark.databricks.delta.write.txnVersion": None,
    "spark.wap.id": None,
    "spark.wap.branch": None,
}


class Session:
    """For one thread at a time."""

    def __init__(self, cluster: Spark, session: SparkSession) -> None:
        self.shared = session is cluster.session
        self.spark = session
        self.cluster = copy.copy(cluster)
        self.cluster.session = session

    def run(self, statement: str, settings: Settings | None = None) -> list[Row]:
        with _applied(self.spark, settings or {}):
            return self.spark.sql(statement).collect()

    @contextmanager
    def view(self, makers: Sequence[Callable[[], Iterable[pa.RecordBatch]]], schema: str) -> Iterator[str]:
        """The name of a view with one partition from each function."""
        name = f"tailrace_{uuid.uuid4().hex}"
        self.cluster.frame(makers, schema).createTempView(name)
        try:
            yield name
        finally:
            with suppress(Exception):  # Spark may be gone
                self.spark.catalog.dropTempView(name)


@dataclass
class _Pool:
    idle: dict[str, list[SparkSession]] = field(default_factory=dict)  # by catalog
    turn: threading.RLock = field(default_factory=threading.RLock)  # to use the shared session


_POOLS: WeakKeyDictionary[SparkSession, _Pool] = WeakKeyDictionary()
_LOCK = threading.Lock()


@contextmanager
def borrow(cluster: Spark, catalog: str) -> Iterator[Session]:
    with _LOCK:
        pool = _POOLS.setdefault(cluster.session, _Pool())
        idle = pool.idle.setdefault(catalog, [])
        session = idle.pop() if idle else None
    if session is None and (session := _private(cluster.session)) is not None:
        # Iceberg keeps a cache for each session, which would hide the commits of the others.
        uncached = {f"spark.sql.catalog.{catalog}.cache-enabled": "false"}
        _set(session, {**_ASSUMED, **(uncached if _is_iceberg(session, catalog) else {})})
    if session is None:
        with pool.turn, _applied(cluster.session, _ASSUMED):
            yield Session(cluster, cluster.session)
        return
    # After an error of Spark's it is not used again, as a server may have closed it.
    try:
        yield Session(cluster, session)
    except TailraceError:
        idle.append(session)
        raise
    idle.append(session)


def catalog_class(session: SparkSession, catalog: str) -> str:
    return session.conf.get(f"spark.sql.catalog.{catalog}", None) or ""


def _is_iceberg(session: SparkSession, catalog: str) -> bool:
    return "iceberg" in catalog_class(session, catalog).lower()


def _private(shared: Any) -> SparkSession | None:
    """A session with the settings of `shared`. Spark Connect has none to give before 4.1."""
    if hasattr(type(shared), "cloneSession"):
        try:
            return cast(SparkSession, shared.cloneSession())
        except PySparkException as error:
            if "UNIMPLEMENTED" in str(error):
                return None
            raise
    if not hasattr(type(shared), "newSession"):
        return None
    session: SparkSession = shared.newSession()
    inherited = session.conf.getAll
    for name, value in shared.conf.getAll.items():
        if inherited.get(name) != value:
            with suppress(PySparkException):  # a static setting, which is the same in all sessions
                session.conf.set(name, value)
    return session


@contextmanager
def _applied(session: SparkSession, settings: Settings) -> Iterator[None]:
    before = {name: session.conf.get(name, None) for name in settings}
    try:
        _set(session, settings)
        yield
    finally:
        _set(session, before)


def _set(session: SparkSession, settings: Settings) -> None:
    for name, value in settings.items():
        if value is None:
            session.conf.unset(name)
        else:
            session.conf.set(name, value)
