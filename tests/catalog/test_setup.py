"""Options, names and checks."""

import re
import subprocess
import sys

import pytest

from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import TableId
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.catalog.staging import Staging
from tailrace.plugins import open_sink
from tests.sinks.driver import Driver, insert, schema_of


def sink(catalog="main", **options):
    return open_sink(SinkSpec("lake", f"catalog:{catalog}", options=options))


@pytest.mark.parametrize(
    ("catalog", "options", "message"),
    [
        ("", {}, "needs the name of a Spark catalog"),
        ("main.shop", {}, "without a database"),
        ("main", {"format": "delta"}, "Did you mean 'table_format'"),
        ("main", {"table_format": "hudi"}, "neither delta nor iceberg"),
    ],
)
def test_bad_configuration(catalog, options, message):
    with pytest.raises(ConfigError, match=message):
        sink(catalog, **options)


def test_names_suit_hive_and_never_meet():
    def located(name):
        return sink().locate(TableId("shop", name)).removeprefix("main.shop.")

    for name in "orders", "order_items_2", "events_202401311200", "a__b":
        assert located(name) == name
    assert located("OrderItems").startswith("orderitems__")
    names = [
        "orders",
        "Orders",
        "ORDERS",
        located("Orders"),
        "a b",
        "a_b",
        "a.b",
        "é",
        "",
        "x" * 200,
        "x" * 201,
    ]
    assert len(set(map(located, names))) == len(names)
    assert all(re.fullmatch("[a-z0-9_]{1,128}", located(name)) for name in names)


def test_columns_that_differ_only_in_case_are_refused():
    with pytest.raises(TailraceError, match="'v' and 'V'"):
        Driver(sink, schema_of("id int64", "v string", "V string")).write()


def test_without_a_session_it_does_not_import_spark():
    script = """
import sys
from tailrace.model.spec import SinkSpec
from tailrace.plugins import open_sink
assert not open_sink(SinkSpec("lake", "catalog:main")).check()
assert "pyspark" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_a_commit_sweeps_earlier_plans_and_old_exports(journal):
    staging, driver = Staging(journal.store, "lake"), Driver(sink)
    driver.plan = 9
    kept = ["sinks/lake/staged/plan-10/another", "sinks/lake/staged/plan-11/table", staging.new_export()]
    swept = ["sinks/lake/staged/plan-9/table", "sinks/lake/staged/export-1000-abc"]
    for folder in *kept, *swept:
        journal.store.create(f"{folder}/file", [])
    staging.finish(driver.batch())
    assert [folder for folder in (*kept, *swept) if journal.store.names(folder)] == kept


@pytest.mark.parametrize(
    ("catalog", "options", "problem"),
    [
        ("spark_catalog", {}, None),
        ("ice", {}, None),
        ("nowhere", {"table_format": "delta"}, "no catalog 'nowhere'.*ice, .*spark_catalog"),
        ("other", {}, "neither Delta nor Iceberg"),
        ("other", {"table_format": "iceberg"}, "Cannot use the catalog other: .*com.example.Catalog.*jars"),
    ],
)
def test_the_check_with_a_session(cluster, catalog, options, problem):
    cluster.session.conf.set("spark.sql.catalog.other", "com.example.Catalog")
    checked = sink(catalog, **options)
    checked.attach(cluster)
    found = " ".join(f"{finding.problem} {finding.fix}" for finding in checked.check())
    assert re.search(problem, found) if problem else not found


def test_a_hadoop_catalog_whose_folder_is_yet_to_be_made_is_written_to(cluster, journal, tmp_path):
    settings = {
        "": "org.apache.iceberg.spark.SparkCatalog",
        ".type": "hadoop",
        ".warehouse": f"{tmp_path}/new",
    }
    for name, value in settings.items():
        cluster.session.conf.set(f"spark.sql.catalog.unmade{name}", value)
    made = open_sink(SinkSpec("lake", "catalog:unmade", owner=journal.id, journal=str(journal.store.root)))
    made.attach(cluster)
    assert not made.check()
    driver = Driver(lambda: made)
    driver.write(insert((1, "a")))
    driver.assert_holds([(1, "a")])


def test_a_refusal_by_hive_is_final_and_has_a_remedy(cluster):
    from tailrace.pipeline.catalog.failures import explained

    said = """An error occurred while calling o7.sql.
: org.apache.iceberg.exceptions.CommitStateUnknownException: The following columns have types incompatible \
with the existing columns in their respective positions :
\tat org.apache.iceberg.hive.HiveTableOperations.doCommit"""
    with (
        pytest.raises(TailraceError, match=r"t: Commit.* positions\. Set hive") as caught,
        explained(cluster, "t"),
    ):
        raise RuntimeError(said)
    assert type(caught.value) is TailraceError
