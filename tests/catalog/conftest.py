"""A process has one JVM, so these tests have theirs, with the jars, only if no other test needs it."""

import shutil
from pathlib import Path

import pytest

from tailrace.config import SparkSpec
from tailrace.journal import Journal
from tailrace.model.spec import SinkSpec
from tailrace.plugins import open_sink
from tests.catalog.metastore import CATALOGS, settings
from tests.conftest import LANES
from tests.servers import need


@pytest.fixture(scope="session")
def classic(request, tmp_path_factory):
    from pyspark import SparkContext

    from tailrace.pipeline.session import spark_session

    config = request.config
    own_lane = config.getoption("loadgroup", False) and config.workerinput["workercount"] >= len(LANES)
    wanted = not own_lane and any("spark" in item.fixturenames for item in request.session.items)
    if wanted or SparkContext._gateway:
        pytest.skip("Other tests need this process's JVM without the jars: run tests/catalog alone")
    folder = tmp_path_factory.mktemp("catalog")
    conf = need(lambda: settings(folder, durable=False))
    with spark_session(SparkSpec(conf=conf), folder / "spark.log", capture_tasks=0) as session:
        yield session


@pytest.fixture
def cluster(classic):
    from tailrace.pipeline.jobs import Spark

    return Spark(classic, 2)


@pytest.fixture
def sql(cluster):
    return lambda statement: cluster.session.sql(statement).collect()


@pytest.fixture
def warehouse(classic):
    return Path(classic.conf.get("spark.sql.warehouse.dir").removeprefix("file:"))


@pytest.fixture
def journal(tmp_path):
    return Journal.open(tmp_path / "journal", create=True)


@pytest.fixture
def make_sink(cluster, sql, warehouse, journal, table_format):
    catalog, written = CATALOGS[table_format], set()

    def make(owner=journal.id, name="lake"):
        sink = open_sink(SinkSpec(name, f"catalog:{catalog}", owner=owner, journal=str(journal.store.root)))
        sink.attach(cluster)
        stage = sink.stage
        sink.stage = lambda batch, *rest: written.add(sink.locate(batch.table)) or stage(batch, *rest)
        return sink

    yield make
    for table in written:
        sql(f"DROP TABLE IF EXISTS {table}")
        _, namespace, name = table.split(".")
        shutil.rmtree(warehouse / f"{namespace}.db" / name, ignore_errors=True)  # Iceberg leaves its files


@pytest.fixture
def before_statement(monkeypatch):
    """`before_statement(condition, action)` acts once. It returns a list that then holds the statement."""
    from tailrace.pipeline.catalog.sessions import Session

    run, waiting = Session.run, []

    def intercepted(session, statement, *settings):
        if waiting and waiting[0](statement):
            _, action, fired = waiting
            waiting.clear()
            action()
            fired.append(statement)
        return run(session, statement, *settings)

    def arm(condition, action):
        waiting[:] = condition, action, []
        return waiting[2]

    monkeypatch.setattr(Session, "run", intercepted)
    return arm
