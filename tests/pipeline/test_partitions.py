"""`partition_by`, from a journal into a real lake. Only the example uses Spark."""

import re
from dataclasses import replace

import pytest
from deltalake import DeltaTable

from tailrace.model import events
from tailrace.model.errors import TailraceError
from tailrace.model.schema import Schema, TableId
from tailrace.model.transforms import Term, Transform
from tailrace.pipeline.guard import audit
from tailrace.plugins import open_sink
from tests.examples.running import EXAMPLES
from tests.memory import SCHEMA, transaction
from tests.pipeline.crash import DeltaLake, IcebergLake
from tests.pipeline.test_routes import MERGED, A, B, NoSpark, Rig, insert
from tests.sinks.driver import rows_of
from tests.sinks.lake.readers import _duckdb

T, U = TableId("shop", "t"), TableId("shop", "u")
KEY, TEXT, NUMBER = SCHEMA.columns


def partition(rig, table, *terms):
    rig.policy = replace(rig.policy, transforms=(Transform(table, tuple(map(Term.parse, terms))),))


def partitions(rig, table):
    return {file.partition for file in open_sink(rig.spec)._table(table).load().files.values()}


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.mark.parametrize("lake", [DeltaLake, IcebergLake])
def test_an_idle_table_follows_its_partition_by_and_no_other_is_written(tmp_path, lake):
    rig = Rig(tmp_path, lake)
    rig.start(T, U)
    for terms, expected in ([TEXT.name], {("one",)}), ([NUMBER.name], {(0,)}), ([], {()}):
        partition(rig, "shop.t", *terms)
        rig.write()
        assert [reload.table for reload in rig.plan.reload] == [T]
        assert (partitions(rig, T), partitions(rig, U)) == (expected, {()})
        assert rig.rows(T) == [(1, "one", 0)]


def test_a_start_finds_a_table_that_was_last_written_under_another_configuration(rig):
    rig.start(T)
    partition(rig, "t", TEXT.name)
    audit(NoSpark(), rig.journal, rig.spec)
    assert [reload.table for reload in rig.plans.reloads.pending().values()] == [T]
    rig.write()
    audit(NoSpark(), rig.journal, rig.spec)
    assert not rig.plans.reloads.pending()


@pytest.mark.parametrize("lake", [DeltaLake, IcebergLake])
def test_a_merged_table_by_tenant(tmp_path, lake):
    rig = Rig(tmp_path, lake)
    rig.start(A, B)
    partition(rig, "saas.*", "tenant")
    rig.write()
    assert partitions(rig, MERGED) == {("a",), ("b",)}
    rig.write(events.Truncated(A, transaction("9")), insert(B, 1, "changed", 0))
    assert partitions(rig, MERGED) == {("b",)}
    assert rig.rows() == [("b", 1, "changed", 0)]
    assert all(verdict.equal for verdict in rig.verify(A, B))


def test_a_table_without_the_column_is_held_until_it_has_it_while_others_flow(rig):
    partition(rig, "shop.t", "region")
    rig.start(T, U)
    assert rig.held() == {T: "it has no column region to partition by"}
    assert rig.rows(U) == [(1, "one", 0)]
    assert not (rig.lake.folder / "shop" / "t").exists()
    renamed = Schema.of([KEY, replace(TEXT, name="region"), NUMBER], [KEY.name], SCHEMA)
    rig.write(events.Altered(T, renamed))
    assert (rig.held(), partitions(rig, T)) == ({}, {("one",)})


@pytest.mark.parametrize(("source", "place", "prefix"), [(T, T, ()), (A, MERGED, ("a",))])
def test_a_renamed_column_holds_the_table_until_partition_by_follows(rig, source, place, prefix):
    partition(rig, "t", TEXT.name)
    rig.start(source)
    renamed = Schema.of([KEY, replace(TEXT, name="region"), NUMBER], [KEY.name], SCHEMA)
    rig.write(events.Altered(source, renamed), insert(source, 2, "two", 0, schema=renamed))
    rig.write(insert(source, 3, "two", 0, schema=renamed))
    assert rig.held() == {source: f"it has no column {TEXT.name} to partition by"}
    assert rig.rows(place) == [(*prefix, 1, "one", 0)]
    partition(rig, "t", "region")
    rig.write()
    assert (rig.held(), partitions(rig, place)) == ({}, {("one",), ("two",)})
    assert len(rig.rows(place)) == 3


@pytest.mark.parametrize("dropped_columns", ["keep", "drop"])
def test_a_dropped_column(tmp_path, dropped_columns):
    rig = Rig(tmp_path, dropped_columns=dropped_columns)
    partition(rig, "t", TEXT.name)
    rig.start(T)
    narrow = Schema.of([KEY, NUMBER], [KEY.name], SCHEMA)
    rig.write(events.Altered(T, narrow), insert(T, 2, 0, schema=narrow))
    kept = dropped_columns == "keep"
    assert (bool(rig.held()), partitions(rig, T)) == (not kept, {("one",), *[(None,)] * kept})


def test_a_changed_configuration_cures_a_plan_that_delta_refuses(rig):
    partition(rig, "t", TEXT.name)
    rig.start(T)
    with pytest.raises(TailraceError, match="an empty string"):
        rig.write(insert(T, 2, "", 0))
    partition(rig, "t")
    rig.write()
    assert rig.rows(T) == [(1, "one", 0), (2, "", 0)]


def test_the_example(shop, run, tmp_path, monkeypatch):
    example = EXAMPLES / "partitions"
    readme = (example / "README.md").read_text()
    create, fill, move, query = re.findall(r"^[A-Z]{6} .*?;$", readme, re.M | re.S)
    monkeypatch.setenv("MYSQL_URL", shop.url)
    monkeypatch.setenv("LAKE", str(tmp_path))
    options = ("-c", str(example / "tailrace.yaml"), "--journal", str(tmp_path / "journal"))
    for statement in create, fill:
        shop.run(statement)
    assert "partitioned by month(created), bucket(4, id)" in run("check", "--plan", *options)
    run("run", "--once", *options)
    shop.run(move)
    run("run", "--once", *options)
    run("verify", *options)
    assert DeltaTable(tmp_path / "delta/shop/orders").metadata().partition_columns == ["region"]
    assert rows_of(_duckdb().execute(query.replace("/tmp/lake", str(tmp_path))).to_arrow_table()) == [(2, 2)]
