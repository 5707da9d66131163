"""The lake sinks on object stores."""

import os
import random
from collections import Counter

import pyarrow as pa
import pytest
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from tailrace import buckets
from tailrace.model.errors import ConfigError, TailraceError
from tailrace.model.schema import TableId
from tailrace.model.spec import Secret, SinkSpec
from tailrace.sinks.lake import DeltaSink, clock, objects, parquet
from tailrace.sinks.lake.delta import upkeep
from tailrace.sinks.lake.delta.log import _STATES
from tailrace.sinks.lake.iceberg import folder
from tailrace.sinks.lake.objects import OBJECTS
from tailrace.sinks.lake.store import Missing, name_of, read, write
from tests.sinks.contract import SinkContract
from tests.sinks.driver import TABLE, delete, insert, rows_of, update
from tests.sinks.lake.lakes import Lake
from tests.sinks.lake.test_contract import AsIfLarge
from tests.stores import use


@pytest.fixture(params=["delta", "iceberg"])
def kind_of_lake(request):
    return request.param


@pytest.mark.campaign
class TestEverythingOnEveryStore(AsIfLarge, SinkContract):
    @pytest.fixture
    def make_sink(self, kind_of_lake, bucket):
        return Lake.at(kind_of_lake, bucket).sink


class TestOnMinio(AsIfLarge, SinkContract):
    model_batches = 4
    # What the store cannot affect is left to the campaign.
    test_keys_of_every_type = None
    test_other_schema_changes_are_followed_or_need_a_reload = None
    test_null_in_a_key_matches_null = None
    test_a_purge_takes_some_tenants_old_rows_and_no_others = None

    @pytest.fixture
    def make_sink(self, kind_of_lake, s3):
        return Lake.at(kind_of_lake, s3).sink


def files(lake):
    return {name_of(path) for path, _ in OBJECTS.walk(lake.root)}


def test_rivals_and_a_new_process_on_every_store(kind_of_lake, bucket, marking):
    lake = Lake.at(kind_of_lake, bucket)
    assert lake.sink().check() == [] and not files(lake)
    driver = lake.driver(table=TableId("a b", "é%~"))
    driver.write(insert(*((n, "x") for n in range(5))))
    batch = driver.batch(3)
    rivals = [driver.prepare(batch, delete((0, None)) + update((1, "x"), (1, "y"))) for _ in range(2)]
    for staged in rivals:
        driver.commit(staged)
    lake.forget()
    driver.assert_holds([(1, "y"), (2, "x"), (3, "x"), (4, "x")])


def test_other_readers_read_from_minio(kind_of_lake, s3, marking, monkeypatch):
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 2)
    lake = Lake.at(kind_of_lake, s3)
    driver = lake.driver(table=(table := TableId("shop", "order items")))
    driver.write(insert(*((n, "x") for n in range(6))))
    for n in range(3):
        driver.write(delete((n, None)))
    root = lake.sink().locate(table)
    if kind_of_lake == "delta":
        found = pa.table(DeltaTable(root, storage_options=buckets.environment()).scan().read_all())
    else:
        names = {"endpoint": "ENDPOINT_URL", "region": "REGION"}
        names |= {"access-key-id": "ACCESS_KEY_ID", "secret-access-key": "SECRET_ACCESS_KEY"}
        properties = {f"s3.{key}": os.environ[f"AWS_{name}"] for key, name in names.items()}
        found = StaticTable.from_metadata(f"{root}/metadata/v4.metadata.json", properties).scan().to_arrow()
    assert sorted(rows_of(found)) == [(3, "x"), (4, "x"), (5, "x")]


def test_a_store_without_conditional_writes_fails_the_check(kind_of_lake, old_minio, monkeypatch):
    lake = Lake.at(kind_of_lake, use(old_minio, monkeypatch))
    (finding,) = lake.sink().check()
    assert "does not honour conditional writes" in str(finding)
    assert not files(lake)


def test_a_password_is_refused():
    with pytest.raises(ConfigError, match="cannot have a password"):
        DeltaSink(SinkSpec("lake", "delta:s3://bucket/lake", password=Secret("PASSWORD")))


def test_a_table_is_not_started_among_strangers(kind_of_lake, s3):
    lake = Lake.at(kind_of_lake, s3)
    write(OBJECTS, f"{lake.sink().locate(TABLE)}/theirs.parquet", b"")
    with pytest.raises(TailraceError, match=r"did not write, such as theirs\.parquet"):
        lake.driver().write(insert((1, "a")))


def test_a_commit_names_no_file_that_has_gone(kind_of_lake, s3):
    driver = Lake.at(kind_of_lake, s3).driver()
    staged = driver.prepare(driver.batch(), insert((1, "a")))
    OBJECTS.delete(staged.parts[0].files[0].path)
    with pytest.raises(Missing):
        driver.commit(staged)


def test_large_files_are_read_in_ranges(kind_of_lake, bucket, marking, monkeypatch):
    monkeypatch.setattr(objects, "BLOCK_BYTES", 3000)
    monkeypatch.setattr(parquet, "GROUP_ROWS", 500)
    rows = [(n, random.randbytes(100).hex()) for n in range(3000)]
    driver = Lake.at(kind_of_lake, bucket).driver()
    driver.write(insert(*rows))
    driver.write(delete(*rows[:9]))
    driver.assert_holds(rows[9:])


def test_a_file_of_several_parts(s3):
    write(OBJECTS, f"{s3}/large", data := random.randbytes(objects.PART_BYTES + 9))
    assert read(OBJECTS, f"{s3}/large") == data


def test_upkeep(kind_of_lake, s3, marking, monkeypatch, wait):
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(folder, "KEPT_VERSIONS", 4)
    lake = Lake.at(kind_of_lake, s3, history="1h")
    driver = lake.driver()
    driver.write(insert(*((n, "old") for n in range(9))), delete((0, None)))
    driver.prepare(driver.batch(), insert((5, "crashed")))
    early = files(lake) - {"version-hint.text"}
    write(OBJECTS, f"{lake.sink().locate(TABLE)}/notes.txt", b"")
    driver.write(insert((1, "new")), replace=True)
    for _ in range(7):
        wait(clock.HOUR + 1)
        driver.write()
    assert not early & files(lake)
    assert {"notes.txt", "_last_checkpoint" if kind_of_lake == "delta" else "v9.metadata.json"} <= files(lake)
    lake.forget()
    driver.assert_holds([(1, "new")])


def test_a_remembered_table_that_was_deleted_and_written_again_is_read_anew(s3):
    lake = Lake.at("delta", s3)
    lake.driver().write(insert((1, "first")))
    remembered = _STATES.get(log := f"{lake.sink().locate(TABLE)}/_delta_log")
    for path, _ in OBJECTS.walk(lake.root):
        OBJECTS.delete(path)
    (driver := lake.driver()).write(insert((2, "second")))
    driver.write(insert((3, "second")))
    _STATES.put(log, remembered, 1)
    driver.assert_holds([(2, "second"), (3, "second")])


def test_a_batch_takes_few_requests(kind_of_lake, gs, gcs, marking, monkeypatch):
    now = clock.now()
    monkeypatch.setattr(clock, "now", lambda: now)  # so that no sweep falls due
    driver = Lake.at(kind_of_lake, gs).driver()
    driver.write(insert(*((n, "x") for n in range(100))))
    for n in range(3):
        gcs.requests.clear()
        driver.write(update((n, "x"), (n, "y")))
    expected = {"delta": Counter(PUT=3, LIST=5, GET=3, HEAD=2), "iceberg": Counter(PUT=7, GET=8, HEAD=19)}
    assert Counter(method for method, _ in gcs.requests) == expected[kind_of_lake]
