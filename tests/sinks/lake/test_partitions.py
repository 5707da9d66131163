"""Partitioned tables, as we and other readers see them."""

import json
import random
from contextlib import contextmanager
from dataclasses import replace
from datetime import UTC, date, datetime, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.transforms import Term
from tailrace.sinks.lake import clock, compaction, merge, partitions
from tailrace.sinks.lake.delta import upkeep
from tailrace.sinks.lake.store import LocalStore
from tests.seeds import seeds
from tests.sinks.contract import VALUES, Model, write_or_reload
from tests.sinks.driver import bag, delete, insert, rows_of, schema_of, table_of, update
from tests.sinks.lake.lakes import Lake
from tests.sinks.lake.readers import READERS, newest_metadata
from tests.sinks.lake.test_readers import Subject, folder, jar_spark  # noqa: F401

pytestmark = pytest.mark.filterwarnings("ignore:Iceberg scan planning")
campaign = pytest.mark.campaign

HOSTILE = ["../../x", "a/b=c%2F", "__HIVE_DEFAULT_PARTITION__", "null", " ", '"\\\n', "x" * 300]
ORDERS = schema_of("id int64", "region string", "created timestamptz")
START = datetime(2025, 12, 31, 22, tzinfo=UTC)


def by(driver, *terms):
    driver.partition_by = tuple(map(Term.parse, terms))
    return driver


def orders(numbers, regions=("eu", "us", None)):
    return [(n, regions[n % len(regions)], START + timedelta(hours=n % 4)) for n in numbers]


class Checked(Subject):
    """A table that all readers are asked about, and Spark too if there is one."""

    def assert_all_read(self, rows, where=None, but=()):
        expected = table_of(rows, self.driver.schema)
        tables = {n: read(self.kind, self.folder, where) for n, read in READERS.items() if n not in but}
        if self.spark:
            tables["spark"] = self.sql(f"SELECT * FROM {{t}} WHERE {where or 'true'}")
        if not where:
            self.lake.forget()
            tables["ours"] = self.driver.read()
        for reader, table in tables.items():
            found = table.select(expected.column_names).cast(expected.schema)
            assert bag(rows_of(found)) == bag(rows_of(expected)), reader

    def files(self):
        return list(self.lake.version(self.driver.table).files.values())

    def only_where(self, keep):
        """Ruin the files of other partitions."""
        for file in self.files():
            if not keep(*file.partition):
                Path(file.path).write_bytes(b"ruined")


@pytest.fixture(params=["readers", pytest.param("spark", marks=campaign)])
def subjects(request, folder, marking):  # noqa: F811
    spark = request.getfixturevalue("jar_spark") if request.param == "spark" else None
    name = f"t{random.getrandbits(60)}"
    return lambda kind, suffix="": Checked(kind, folder, spark, name + suffix)


@pytest.fixture(params=["delta", "iceberg"])
def subject(request, subjects):
    return subjects(request.param)


def every_value(subject, values, term):
    """One table with a level for each of `values`, a dict by type. Each partition has a dead row."""
    driver = subject.driver
    driver.schema = schema_of("id int64", *(f"c{n} {kind}" for n, kind in enumerate(values)), "v string")
    by(driver, *(term.format(f"c{n}") for n in range(len(values))))
    count = max(map(len, values.values())) + 1
    cells = [[[*some, None][n % (len(some) + 1)] for some in values.values()] for n in range(count)]
    rows = [(n, *cells[n % count], "v") for n in range(4 * count)]
    driver.write(insert(*rows), distinct=True)
    driver.write(delete(*rows[:count]))
    assert all(file.dead for file in subject.files())
    subject.assert_all_read(rows[count:])
    return rows[count:]


def of_types(*but):
    return {kind: values for kind, values in VALUES.items() if not kind.startswith(("float", "list", *but))}


def test_every_type_is_a_partition_value(subject):
    values = of_types("binary") if subject.kind == "delta" else of_types()
    values["string"] = [text for text in values["string"] if text or subject.kind != "delta"] + HOSTILE
    every_value(subject, values, "{}")
    names = {path.name for path in subject.folder.rglob("*") if path.is_dir()}
    assert names <= {"data", "metadata", "_delta_log", "_tailrace"}


@pytest.mark.parametrize("term", ["year", "month", "day", "hour", "bucket"])
def test_hidden_partitions_are_those_that_other_engines_compute(subjects, term):
    subject, bucket = subjects("iceberg"), term == "bucket"
    times = ("timestamp", "timestamptz", *["date"] * (term != "hour"))
    values = of_types("boolean") if bucket else {kind: VALUES[kind] for kind in times}
    if bucket:
        values["decimal(5,2)"] = [*values["decimal(5,2)"], Decimal("-1.28"), Decimal("1.28")]
    rows = every_value(subject, values, "bucket(1000, {})" if bucket else term + "({})")
    names = [f"c{n}" for n in range(len(values))]
    if subject.spark:
        calls = [f"ice.system.bucket(1000, {c})" if bucket else f"ice.system.{term}s({c})" for c in names]
        stored = [f"_partition.{c}_{term}_{1000 + n}" for n, c in enumerate(names)]
        wrong = " OR ".join(f"NOT {call} <=> {value}" for call, value in zip(calls, stored, strict=True))
        assert not len(subject.sql(f"SELECT id FROM {{t}} WHERE {wrong}"))
        return
    table = StaticTable.from_metadata(newest_metadata(subject.folder))
    functions = [f.transform.transform(table.schema().find_type(f.source_id)) for f in table.spec().fields]
    expected = {tuple(function(v) for function, v in zip(functions, row[1:], strict=False)) for row in rows}
    assert {file.partition for file in subject.files()} == expected


def test_buckets_hash_as_the_specification_says(iceberg):
    vectors = {
        "int32": (34, 2017239379),
        "decimal(4,2)": (Decimal("14.20"), -500754589),
        "date": (date(2017, 11, 16), -653330422),
        "timestamp": (datetime(2017, 11, 16, 22, 31, 8), -2047944441),
        "string": ("iceberg", 1210000089),
        "binary": (bytes(range(4)), -188683207),
    }
    driver = iceberg.driver(schema_of(*(f"c{n} {kind}" for n, kind in enumerate(vectors)), key=()))
    by(driver, *(f"bucket(9973, c{n})" for n in range(len(vectors))))
    driver.write(insert(tuple(value for value, _ in vectors.values())))
    (file,) = iceberg.version().files.values()
    assert file.partition == tuple((hashed & 0x7FFFFFFF) % 9973 for _, hashed in vectors.values())


def test_readers_open_only_the_partition_that_they_ask_for(subject):
    subject.driver.schema = ORDERS
    rows = orders(range(30))
    by(subject.driver, "region").write(insert(*rows))
    subject.driver.write(delete(*rows[:3]))
    subject.only_where(lambda region: region == "us")
    subject.assert_all_read([row for row in rows[3:] if row[1] == "us"], "region = 'us'")


def test_readers_prune_by_bucket_and_by_time(subjects):
    """Every file's bounds admit the id, so only its bucket can rule it out."""
    subject = subjects("iceberg")
    subject.driver.schema = ORDERS
    rows = orders(range(200))
    by(subject.driver, "bucket(4, id)", "year(created)").write(insert(*rows))
    (wanted,) = {f.partition for f in subject.files() if 102 in ids_in(f)}
    assert wanted[1] == 2026 - 1970
    subject.only_where(lambda *partition: partition == wanted)
    where = "id = 102 AND created >= '2026-01-01T00:00:00+00:00'"
    subject.assert_all_read([rows[102]], where, but=["polars"])


def ids_in(file):
    return pq.read_table(file.path)["id"].to_pylist()


def test_a_row_moves_between_partitions(subject):
    driver = by(subject.driver, "region")
    driver.schema = ORDERS
    rows = orders(range(30))
    driver.write(insert(*rows))
    moves = [(0, "us", START), (2, "asia", START), (1, None, START), (0, "africa", START)]
    driver.write(*(update((row[0], None, None), row) for row in moves))
    rows = [*moves[1:], *rows[3:]]
    subject.assert_all_read(rows)
    subject.assert_all_read([row for row in rows if row[1] is None], "region IS NULL")
    assert {file.partition for file in subject.files()} == {("eu",), ("us",), (None,), ("asia",), ("africa",)}


def test_odd_column_names(subject):
    names = ["id", "unit price", "a.b", "größe=/", "1st", "a_b"]
    subject.driver.schema = schema_of(*(Column(name, "int32", "") for name in names))
    rows = [(n, 1, 2, 3, n % 2, 5) for n in range(8)]
    by(subject.driver, "UNIT PRICE", *names[2:5]).write(insert(*rows))
    subject.driver.write(delete(rows[0]))
    subject.assert_all_read(rows[1:])


def test_other_terms_rewrite_the_table_in_one_commit(subject):
    driver, rows = subject.driver, orders(range(24))
    driver.schema = ORDERS
    driver.write(insert(*rows))
    finer = "hour(created)" if subject.kind == "iceberg" else "created"
    for terms, count in (["region"], 3), ([finer, "region"], 12), ([], 1), (["region"], 3):
        driver.write(delete(rows.pop()))
        assert write_or_reload(by(driver, *terms), [], rows)
        assert len({file.partition for file in subject.files()}) == count
        subject.assert_all_read(rows)
    if subject.kind == "iceberg":
        table = StaticTable.from_metadata(newest_metadata(subject.folder))
        assert (len(table.specs()), table.metadata.last_partition_id) == (3, 1001)
        assert [len(table.scan(snapshot_id=s.snapshot_id).to_arrow()) for s in table.snapshots()[:3]] == [
            24,
            23,
            23,
        ]


def test_a_partition_column_is_renamed_retyped_and_dropped(subject):
    driver = by(subject.driver, "v")
    rows = [(n, str(n % 2)) for n in range(8)]
    driver.write(insert(*rows))
    key, value = driver.schema.columns

    driver.schema = schema_of(key, replace(value, name="w"), previous=driver.schema)
    with pytest.raises(TailraceError, match="no column v to partition by"):
        driver.write()
    assert write_or_reload(by(driver, "w"), [], rows) == (subject.kind == "delta")
    subject.assert_all_read(rows)

    driver.schema = schema_of(key, "w int32", "v string", previous=driver.schema)
    rows = [(n, n % 2, "new") for n in range(8)]
    assert write_or_reload(driver, [], rows)
    driver.write(delete(rows.pop()))
    subject.assert_all_read(rows)

    driver.schema = schema_of(key, "v string", previous=driver.schema)
    rows = [(n, "new") for n in range(8)]
    assert write_or_reload(by(driver), [], rows)
    driver.write(delete(rows.pop()))
    subject.assert_all_read(rows)


def test_new_columns_take_the_usual_names_of_partition_fields(subjects):
    subject = subjects("iceberg")
    driver, rows = by(subject.driver, "region", "day(created)"), orders(range(4))
    driver.schema = ORDERS
    driver.write(insert(*rows))
    key, region, created = ORDERS.columns
    columns = key, replace(region, name="area"), created, "region int32", "created_day string"
    driver.schema = schema_of(*columns, previous=ORDERS)
    by(driver, "area", "day(created)").write(insert(new := (9, "eu", START, 1, "a")))
    subject.assert_all_read([*((*row, None, None) for row in rows), new])


@pytest.mark.parametrize(
    ("kind", "term", "cause"),
    [
        ("string", "regon", "no column regon to partition by, though it has region"),
        ("float64", "region", "by region, as that column's type is float64"),
        ("list<int32>", "bucket(2, region)", "type is list<int32>"),
        ("date", "hour(region)", r"by hour\(region\)"),
        ("binary", "region", "Delta's readers disagree"),
        ("date", "day(region)", "only by a column's own value"),
    ],
)
def test_columns_that_cannot_partition(delta, kind, term, cause):
    with pytest.raises(TailraceError, match=cause):
        by(delta.driver(schema_of("id int64", f"region {kind}")), term).write()
    assert not delta.root.exists()


def test_delta_needs_a_column_in_its_files(delta):
    with pytest.raises(TailraceError, match="needs a column that it is not partitioned by"):
        by(delta.driver(), "id", "v").write()


@pytest.mark.parametrize(("kind", "bad", "good"), [("string", "", "a"), ("date", 3_000_000, 0)])
def test_delta_refuses_a_value_that_its_log_would_change_but_only_in_a_live_row(delta, kind, bad, good):
    driver = by(delta.driver(schema_of("id int64", f"v {kind}")), "v")
    with pytest.raises(TailraceError, match="in v, which no Delta partition can hold"):
        driver.write(insert((1, bad)))
    driver.write(insert((1, bad)), update((1, bad), (1, good)))
    driver.assert_holds([(1, good)])


def test_a_batch_staged_under_other_terms_is_not_committed(lake):
    driver = by(lake.driver(), "v")
    staged = driver.prepare(driver.batch(), insert((1, "a")))
    with pytest.raises(Unavailable):
        driver.commit(replace(staged, batch=replace(staged.batch, partition_by=())))


def test_verify_reads_the_values_that_deltas_log_has(delta):
    driver = by(delta.driver(), "v")
    driver.write(insert((1, "a")))
    (log,) = delta.folder().glob("_delta_log/*.json")
    log.write_text(log.read_text().replace(json.dumps({"v": "a"}, separators=",:"), '{"v":"b"}'))
    delta.forget()
    assert driver.rows() == [(1, "b")]


def test_rows_are_sorted_in_bounded_runs_with_one_file_open(iceberg, monkeypatch):
    monkeypatch.setattr(partitions, "SORT_BYTES", 1)
    monkeypatch.setattr(partitions, "MOST_PARTITIONS", 20)
    create, open_files, most = LocalStore.create, set(), set()

    @contextmanager
    def counted(store, path, *rest):
        open_files.add(path)
        most.add(len(open_files))
        with create(store, path, *rest) as stream:
            yield stream
        open_files.remove(path)

    monkeypatch.setattr(LocalStore, "create", counted)
    driver, rows = by(iceberg.driver(), "v"), [(n, str(n % 20)) for n in range(80)]
    driver.write(insert(*rows), distinct=True)  # in two pieces
    assert (len(iceberg.version().files), most) == (40, {1})
    driver.assert_holds(rows)
    with pytest.raises(TailraceError, match="21 of its rows fall in 21 partitions, and the limit is 20"):
        driver.write(insert(*((n, str(n)) for n in range(21))))


@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_upkeep_stays_within_partitions(kind, tmp_path, wait, monkeypatch):
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    lake = Lake(kind, tmp_path, history="1h")
    driver, rows = by(lake.driver(ORDERS), "region"), []
    for number in range(12):
        wait(2 * clock.HOUR)
        driver.write(insert(*(some := orders(range(3 * number, 3 * number + 3)))))
        rows += some
        if number == 0:
            first = list(lake.version().files)
    lake.forget()
    assert len(lake.version().files) <= 3 * 3
    assert not any(Path(path).exists() for path in first)
    driver.assert_holds(rows)
    found = READERS["library"](kind, lake.folder(), "region = 'eu'")
    assert sorted(found["id"].to_pylist()) == list(range(0, 36, 3))


def test_we_carry_on_after_deltalakes_compaction_into_folders(delta, marking):
    driver, rows = by(delta.driver(ORDERS), "region", "created"), orders(range(36), ("a/b %2F", None))
    driver.write(insert(*rows[:18]), insert(*rows[18:]))
    DeltaTable(delta.folder()).optimize.compact()
    assert all("region=" in path for path in delta.version().files)
    driver.write(delete(*rows[:4]))
    driver.assert_holds(rows[4:])
    assert sorted(READERS["duckdb"]("delta", delta.folder())["id"].to_pylist()) == list(range(4, 36))


@pytest.mark.parametrize("seed", seeds(1, 9))
@pytest.mark.parametrize("keyed", [True, False])
def test_random_changes_and_terms_against_a_model(lake, keyed, seed, monkeypatch):
    monkeypatch.setattr(compaction, "TINY", 1 if seed % 2 == 0 else compaction.TINY)
    monkeypatch.setattr(compaction, "FAN_IN", 3)
    monkeypatch.setattr(merge, "TASK_SECONDS", 0.02)
    lake.options["copy_on_write"] = seed % 4 == 3
    model = Model(seed, keyed)
    driver = lake.driver(schema_of("a int64", "b string", "c int32", key=("a", "b") if keyed else ()))
    choices = [["c"], ["a"] if not keyed else [], ["c"]]
    if lake.kind != "delta":
        choices = [["c"], ["b", "bucket(2, a)"], ["bucket(3, c)"], []]
    for number in range(40 if seed else 8):
        if number % 4 == 0:
            by(driver, *choices[(seed + number // 4) % len(choices)])
            write_or_reload(driver, [], model.rows)
        driver.write(*(model.changes(model.random.randrange(25)) for _ in range(model.random.randint(1, 3))))
        driver.assert_holds(model.rows)
        if lake.kind != "catalog" and number % 4 == 3:
            some = [row for row in model.rows if row[2] == 1]
            for where, rows in (None, model.rows), ("c = 1", some):
                for reader in "library", "duckdb":
                    found = READERS[reader](lake.kind, lake.folder(), where).select(["a", "b", "c"])
                    assert bag(rows_of(found)) == bag(rows), reader


@campaign
@pytest.mark.parametrize("kind", ["delta", "iceberg"])
def test_we_carry_on_after_spark_maintains_and_edits(kind, folder, jar_spark, marking):  # noqa: F811
    subject = Checked(kind, folder, jar_spark, "maintained")
    driver, rows = subject.driver, orders(range(96), ("a/b %2F", None))
    driver.schema = ORDERS
    by(driver, "bucket(2, id)" if kind == "iceberg" else "region").write()
    by(driver, "region", "created" if kind == "delta" else "day(created)")
    driver.write(insert(*rows[:48]), insert(*rows[48:]))
    driver.write(delete(*rows[:4]))
    if kind == "delta":
        subject.sql("OPTIMIZE {t}")
    else:
        everything = "options => map('rewrite-all', 'true')"
        subject.sql(f"CALL ice.system.rewrite_position_delete_files(table => '{{name}}', {everything})")
        subject.sql(f"CALL ice.system.rewrite_data_files(table => '{{name}}', {everything})")
        subject.sql("CALL ice.system.rewrite_manifests('{name}')")
        modes = "'write.delete.mode' = 'merge-on-read', 'write.delete.granularity' = 'partition'"
        subject.sql(f"ALTER TABLE {{t}} SET TBLPROPERTIES ({modes})")
    assert not any("tailrace-" in file.path for file in subject.files())
    driver.write(delete(*rows[4:8]) + update(rows[8], rows[8]))
    subject.assert_all_read(rows[8:])
    subject.sql("DELETE FROM {t} WHERE id IN (8, 12, 13)")
    driver.assert_holds(row for row in rows[8:] if row[0] not in (8, 12, 13))
    assert write_or_reload(driver, [], rows)
    subject.assert_all_read(rows)


@campaign
def test_with_column_mapping_a_partition_column_is_renamed_in_place(folder, jar_spark, marking):  # noqa: F811
    subject = Checked("delta", folder, jar_spark, "mapped")
    driver = by(subject.driver, "v")
    driver.table, rows = TableId("db", "mapped"), [(n, str(n % 2)) for n in range(8)]
    driver.write(insert(*rows))
    mapping = "'delta.columnMapping.mode' = 'name', 'delta.checkpointInterval' = '1'"
    subject.sql(f"ALTER TABLE {{t}} SET TBLPROPERTIES ({mapping})")
    key, value = driver.schema.columns
    driver.schema = schema_of(key, replace(value, name="w"), "u int32", previous=driver.schema)
    by(driver, "w").write(delete((0, None, None)) + insert((8, "2", 5)))
    rows = [*((*row, None) for row in rows[1:]), (8, "2", 5)]
    subject.assert_all_read(rows, but=["polars"])
    assert write_or_reload(by(driver, "u"), [], rows)
    subject.assert_all_read(rows, but=["polars", "duckdb"])  # see docs/lakes.md
    subject.assert_all_read(rows[-1:], "u = 5", but=["polars", "duckdb"])
