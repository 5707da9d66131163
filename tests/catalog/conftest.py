"""A process has one JVM, so these tests have theirs, with the jars, only if no other test needs Spark."""

import shutil

import pytest

from tailrace.config import SparkSpec
from tailrace.journal import Journal
from tailrace.model.spec import SinkSpec
from tailrace.plugins import open_sink
from tests.catalog.metastore import CATALOGS, settings
from tests.servers import need


@pytest.fixture(scope="session")
def cluster(request, tmp_path_factory):
    from pyspark import SparkContext

    from tailrace.pipeline.jobs import Spark
    from tailrace.pipeline.session import spark_session

    in_lanes = request.config.getoption("loadgroup", False)
    rivals = not in_lanes and any("spark" in item.fixturenames for item in request.session.items)
    if rivals or SparkContext._gateway:
        pytest.skip("Other tests need this process's JVM without the jars: run tests/catalog alone")
    folder = tmp_path_factory.mktemp("catalog")
    conf = need(lambda: settings(folder, durable=False))
    with spark_session(SparkSpec(conf=conf), folder / "spark.log", capture_tasks=0) as session:
        yield Spark(session, 2)


@pytest.fixture
def sql(cluster):
    return lambda statement: cluster.session.sql(statement).collect()


@pytest.fixture
def journal(tmp_path):
    return Journal.open(tmp_path / "journal", create=True)


@pytest.fixture
def make_sink(cluster, sql, journal, table_format):
    catalog, written = CATALOGS[table_format], set()

    def make(owner=journal.id, name="lake"):
        spec = SinkSpec(name, f"catalog:{catalog}", owner=owner, journal=str(journal.store.root))
        sink = open_sink(spec)
        sink.attach(cluster)
        stage = sink.stage
        sink.stage = lambda batch, *rest: written.add(sink.locate(batch.table)) or stage(batch, *rest)
        return sink

    yield make
    for table in written:
        sql(f"DROP TABLE IF EXISTS {table}")
        _, namespace, name = table.split(".")
        warehouse = cluster.session.conf.get("spark.sql.warehouse.dir").removeprefix("file:")
        shutil.rmtree(f"{warehouse}/{namespace}.db/{name}", ignore_errors=True)  # Iceberg leaves its files
