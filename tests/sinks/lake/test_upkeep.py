"""Tables stay compact and their metadata small, without being asked."""

import json
import os
import random
import threading

import pyarrow.parquet as pq
import pytest
from deltalake import DeltaTable

from tailrace.sinks.lake import clock, compaction, keys, sweep
from tailrace.sinks.lake.delta import upkeep
from tailrace.sinks.lake.iceberg import expiry, folder, manifests
from tailrace.sinks.lake.iceberg import files as deletes
from tailrace.sinks.lake.store import LocalStore
from tailrace.sinks.lake.table import DataFile
from tests.harness import eventually
from tests.sinks.driver import delete, insert, update
from tests.sinks.lake.readers import by_library, newest_metadata

DATA = (".parquet", ".bin", ".avro", ".keys")


def data_files(lake):
    found = lake.folder().rglob("*")
    return {path.name for path in found if path.suffix in DATA and "checkpoint" not in path.name}


@pytest.mark.parametrize("batch_bytes", [1500, 100_000, 5_000_000])
def test_a_stream_of_small_batches_is_rewritten_a_few_times(batch_bytes):
    files, rewritten, most = [], 0, 0
    for number in range(3000):
        for group in compaction.choose(files, batch_bytes, copy_on_write=False):
            size = sum(file.size for file in group)
            rewritten += size
            files = [file for file in files if file not in group] + [
                DataFile(group[0].path, size // 50, size)
            ]
        files = [file for file in files if file.size < compaction.FULL]
        files.append(DataFile(str(number), batch_bytes // 50, batch_bytes))
        most = max(most, len(files))
    assert rewritten < 7 * 3000 * batch_bytes
    assert most < 40


def test_a_small_batch_takes_on_little_compaction():
    files = [DataFile(str(n), 1_000_000, 100 << 20, dead=600_000) for n in range(50)]
    assert len(compaction.choose(files, 1000, copy_on_write=False)) == 1


def test_files_that_wear_alike_do_not_all_fall_due_at_once():
    def due(dead):
        files = (DataFile(str(n), 1000, (60 << 20) + 997 * n, dead=dead) for n in range(100))
        return sum(bool(compaction.choose([file], 0, copy_on_write=False)) for file in files)

    assert due(125) == 0 and 30 < due(188) < 70 and due(251) == 100


def test_small_files_are_merged_and_worn_ones_rewritten(lake, marking):
    driver = lake.driver()
    driver.write(insert(*((n, "x") for n in range(100))))
    for gone in range(12), range(12, 30):
        driver.write(delete(*((n, None) for n in gone)))
    assert [file.dead for file in lake.version().files.values()] == [30]
    driver.write()
    assert [(file.rows, file.dead) for file in lake.version().files.values()] == [(70, 0)]
    for n in range(100, 112):
        driver.write(insert((n, "x")))
    assert len(lake.version().files) <= compaction.FAN_IN
    driver.assert_holds((n, "x") for n in range(30, 112))


def test_merged_files_are_in_the_order_of_a_numeric_key(lake, marking):
    driver, numbers = lake.driver(), random.Random(1).sample(range(-45, 45), 90)
    for start in range(0, 90, 10):
        driver.write(insert(*((n, str(n)) for n in numbers[start : start + 10])))
    merged = max(lake.version().files.values(), key=lambda file: file.rows)
    found = pq.read_table(merged.path.removeprefix("file://")).column(0).to_pylist()
    assert found == sorted(numbers[:80])
    driver.write(delete((numbers[0], None)))
    driver.assert_holds((n, str(n)) for n in numbers[1:])


def test_a_process_remembers_only_the_files_of_the_latest_versions(lake, marking):
    lake.forget()
    driver = lake.driver()
    driver.write(insert(*((n, "x") for n in range(1000))))
    for n in range(60):
        driver.write(delete((n, None), (999 + n, None)), insert((1000 + n, "x"), (-1 - n, "x")))
    live = len(lake.version().files)
    assert 0 < len(keys._KEYS._items) <= live + compaction.FAN_IN
    assert len(deletes._POSITIONS._items) <= live
    assert len(manifests._LISTS._items) <= 2 and len(manifests._ENTRIES._items) <= live + 2


def test_a_batch_does_not_wait_for_a_large_sweep(delta, wait, monkeypatch):
    monkeypatch.setattr(sweep, "AT_ONCE", 2)
    driver = delta.driver()
    driver.write(insert((1, "a")))
    orphans = [delta.folder() / f"tailrace-{n:032x}.parquet" for n in range(9)]
    for path in orphans:
        path.touch()
    real, allowed, free = LocalStore.delete, threading.Semaphore(2), threading.Event()

    def slowly(store, path):
        assert "tailrace-00000" not in path or allowed.acquire(blocking=False) or free.wait(30)
        real(store, path)

    monkeypatch.setattr(LocalStore, "delete", slowly)
    for _ in range(2):
        wait(clock.HOUR + 1)
        driver.write()
    assert sum(path.exists() for path in orphans) == 7
    free.set()
    eventually(lambda: not any(path.exists() for path in orphans))
    driver.assert_holds([(1, "a")])


def test_files_go_once_no_kept_version_reaches_them(lake, marking, wait):
    lake.options["history"] = "6h"
    driver = lake.driver()
    driver.write(insert(*((n, "old") for n in range(9))), delete((0, None)))
    first, copy = data_files(lake), driver.copy()
    driver.prepare(driver.batch(), insert(*((n, "crashed") for n in range(5, 9000))))
    orphans = data_files(lake) - first
    strangers = [lake.folder() / "notes.txt", lake.folder() / "data" / "being-written-by-spark.parquet"]
    for path in strangers:
        path.parent.mkdir(exist_ok=True)
        path.touch()

    def pass_hours(count):
        for _ in range(count):
            wait(clock.HOUR + 1)
            driver.write()

    wait(clock.DAY)  # age alone condemns nothing: what counts is when a file was superseded
    driver.write(delete((1, None)))
    assert orphans <= data_files(lake)
    driver.write(insert((1, "new")), replace=True)
    pass_hours(5)
    assert not orphans & data_files(lake)
    lake.forget()
    assert len(driver.read(copy)) == 8
    pass_hours(4)
    assert not first & data_files(lake)
    assert all(path.exists() for path in strangers)
    lake.forget()
    driver.assert_holds([(1, "new")])


def test_deltas_log_is_cut_at_a_checkpoint_and_kept_versions_stay_readable(delta, marking, monkeypatch, wait):
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 5)
    monkeypatch.setattr(upkeep, "MAX_VERSIONS", 12)
    driver = delta.driver()
    driver.write(insert(*((n, "x") for n in range(200))))
    for n in range(40):
        wait(clock.HOUR + 1)
        driver.write(delete((n, None)))
    versions = sorted(int(path.stem) for path in delta.folder().glob("_delta_log/*.json"))
    assert versions == list(range(25, 41))
    assert len(list(delta.folder().glob("*.bin"))) <= 15
    for version in 28, 40:
        table = DeltaTable(delta.folder(), version=version)
        assert len(table.scan().read_all()) == 200 - version


@pytest.mark.parametrize("fresh", [False, True])
def test_a_commit_lists_no_folder_and_reads_a_bounded_number_of_files(delta, monkeypatch, fresh):
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 5)
    monkeypatch.setattr(clock, "now", lambda: 0)
    driver = delta.driver()
    for _ in range(32):
        driver.write()
    if fresh:
        delta.forget()
        for path in sorted(delta.folder().glob("_delta_log/*.json"))[:30]:
            path.write_text("not to be read")
    else:
        monkeypatch.setattr(os, "listdir", None)
    driver.write(insert((1, "a")))
    driver.assert_holds([(1, "a")])


def test_icebergs_metadata_stays_small_and_spans_the_history(iceberg, marking, monkeypatch, wait):
    monkeypatch.setattr(expiry, "RECENT", 4)
    monkeypatch.setattr(expiry, "PERIODS", 5)
    monkeypatch.setattr(folder, "KEPT_VERSIONS", 12)
    iceberg.options["history"] = "5h"
    driver = iceberg.driver()
    driver.write(insert(*((n, "x") for n in range(200))))
    for n in range(45):
        wait(10 * clock.MINUTE)
        driver.write(update((n, "x"), (n, "y")))
    with open(newest_metadata(iceberg.folder())) as file:
        metadata = json.load(file)
    snapshots = sorted(metadata["snapshots"], key=lambda snapshot: snapshot["sequence-number"])
    assert len(snapshots) <= 4 + 6
    assert 4 * clock.HOUR <= clock.now() - snapshots[0]["timestamp-ms"] <= 5.1 * clock.HOUR
    tagged = {ref["snapshot-id"] for ref in metadata["refs"].values()}
    assert all(snapshot["snapshot-id"] in tagged for snapshot in snapshots[:-4])
    logged = [entry["snapshot-id"] for entry in metadata["snapshot-log"]]
    assert logged == [snapshot["snapshot-id"] for snapshot in snapshots[-len(logged) :]]
    assert snapshots[-len(logged)]["sequence-number"] == 47 - len(logged)
    assert len(list(iceberg.folder().glob("metadata/*.json"))) == 12
    assert len(iceberg.version()._manifests) <= 5
    assert max(len(file.deletes) for file in iceberg.version().files.values()) == 1
    assert len(by_library("iceberg", iceberg.folder())) == 200
