import json

import pyarrow as pa
import pytest
from deltalake import DeltaTable, write_deltalake
from pyroaring import BitMap64

from tailrace.model.errors import Damaged, TailraceError, Unavailable
from tailrace.model.schema import Column
from tailrace.model.sink import NeedsReload
from tailrace.sinks.lake import clock
from tailrace.sinks.lake.delta import stats, upkeep, vectors
from tailrace.sinks.lake.delta.log import Log
from tailrace.sinks.lake.store import LOCAL
from tailrace.sinks.lake.table import Field
from tests.sinks.driver import delete, insert, schema_of, update
from tests.sinks.lake.readers import by_library

ROWS = [(n, "x") for n in range(10)]


@pytest.fixture
def driver(delta, marking):
    driver = delta.driver()
    driver.write(insert(*ROWS))
    return driver


def state(delta):
    return Log(str(delta.folder())).load()


def commit_as_another(delta, *actions):
    path = Log(str(delta.folder())).path(state(delta).version + 1)
    assert LOCAL.publish(path, "".join(json.dumps(action) + "\n" for action in actions).encode())


def with_property(delta, name, value):
    metadata = state(delta).metadata
    return {"metaData": {**metadata, "configuration": {**metadata["configuration"], name: value}}}


def features(*names):
    protocol = {"minReaderVersion": 3, "minWriterVersion": 7, "readerFeatures": [], "writerFeatures": names}
    return {"protocol": protocol}


def test_the_protocol_is_as_low_as_the_table_needs(delta, driver):
    assert state(delta).protocol == {"minReaderVersion": 1, "minWriterVersion": 2}
    driver.write(delete(ROWS[0]))
    assert state(delta).protocol["readerFeatures"] == ["deletionVectors"]
    driver.schema = schema_of("id int64", "v string", "t list<timestamp>", previous=driver.schema)
    driver.write()
    assert state(delta).protocol["readerFeatures"] == ["deletionVectors", "timestampNtz"]


def test_an_ordinary_commit_leaves_the_metadata_alone_and_a_change_keeps_others_properties(delta, driver):
    commit_as_another(delta, with_property(delta, "team", "sales"))
    before = state(delta).metadata
    driver.write(insert((10, "x")))
    assert not any("metaData" in action for action in Log(str(delta.folder())).actions(2))
    driver.write(replace=True)
    driver.schema = schema_of("id int64", previous=driver.schema)
    driver.write()
    assert (state(delta).metadata["id"], state(delta).metadata["configuration"]["team"]) == (
        before["id"],
        "sales",
    )


@pytest.mark.parametrize(
    "obstacle",
    [
        "rowTracking",
        "catalogManaged",
        "v2Checkpoint",
        "somethingNew",
        "delta.appendOnly",
        "delta.enableChangeDataFeed",
        "delta.enableInCommitTimestamps",
        "delta.constraints.positive",
        "delta.setTransactionRetentionDuration",
    ],
)
def test_what_we_cannot_honour_is_refused_even_at_the_commit(delta, driver, obstacle):
    staged = driver.prepare(driver.batch(replace=True))
    commit_as_another(
        delta, with_property(delta, obstacle, "true") if "." in obstacle else features(obstacle)
    )
    with pytest.raises(TailraceError, match=f"{obstacle}, which Tailrace cannot honour"):
        driver.commit(staged)


def test_features_that_are_listed_but_off_are_no_obstacle(delta, driver):
    commit_as_another(delta, features("appendOnly", "invariants", "changeDataFeed"))
    driver.write(delete(ROWS[0]))
    assert "changeDataFeed" in state(delta).protocol["writerFeatures"]
    driver.assert_holds(ROWS[1:])


def test_someone_elses_table_is_refused(delta):
    write_deltalake(delta.folder(), pa.table({"id": [1], "v": ["theirs"]}))
    with pytest.raises(TailraceError, match=r"did not write\. Move or delete"):
        delta.driver().write(replace=True)
    assert len(list(delta.folder().glob("*.parquet"))) == 1


def test_we_carry_on_after_deltalakes_maintenance(delta, driver):
    driver.write(update(ROWS[0], (0, "y")))
    for _ in range(2):
        DeltaTable(delta.folder()).optimize.compact()
        DeltaTable(delta.folder()).create_checkpoint()
    for path in sorted(delta.folder().glob("_delta_log/*.json"))[:-1]:
        path.unlink()
    driver.write(delete(ROWS[9]))
    driver.assert_holds([(0, "y"), *ROWS[1:9]])
    assert len(by_library("delta", delta.folder())) == 9


@pytest.mark.parametrize("edit", [False, True])
def test_where_the_log_no_longer_tells_of_an_edit_the_row_count_does(delta, driver, edit):
    if edit:
        DeltaTable(delta.folder()).delete("id = 3")
    for value in "12":
        commit_as_another(delta, with_property(delta, "team", value))
    DeltaTable(delta.folder()).create_checkpoint()
    for path in sorted(delta.folder().glob("_delta_log/*.json"))[:-1]:
        path.unlink()
    if edit:
        with pytest.raises(NeedsReload, match="changed the rows"):
            driver.write()
    else:
        driver.write()
        driver.assert_holds(ROWS)


def test_a_restore_is_seen_though_it_leaves_the_plan_number(delta):
    driver = delta.driver()
    driver.write(insert((1, "a")))
    driver.write(update((1, "a"), (1, "b")))
    DeltaTable(delta.folder()).restore(0)
    driver.assert_holds([(1, "a")])
    with pytest.raises(NeedsReload, match="rolled back"):
        driver.write()


def test_a_table_that_has_lost_its_plan_number_is_not_taken_for_new(delta, driver):
    first = delta.folder() / "_delta_log" / f"{0:020d}.json"
    first.write_text("".join(line for line in first.read_text().splitlines(True) if '"txn"' not in line))
    with pytest.raises(NeedsReload):
        delta.driver().write(insert(*ROWS))


@pytest.mark.parametrize("rival_is_ours", [True, False])
def test_a_frozen_writer_that_recreates_a_cleaned_up_version_is_not_believed(
    delta, driver, monkeypatch, wait, rival_is_ours
):
    monkeypatch.setattr(upkeep, "CHECKPOINT_EVERY", 2)
    publish, log = LOCAL.publish, Log(str(delta.folder()))

    def frozen(path, data):
        monkeypatch.setattr(LOCAL, "publish", publish)
        for _ in range(4):
            wait(8 * clock.DAY)
            if rival_is_ours:
                driver.write(insert((10, "rival")))
            else:
                commit_as_another(delta, with_property(delta, "team", "sales"))
        if not rival_is_ours:
            upkeep.checkpoint(log, 4, clock.HOUR)
            upkeep.expire(log, str(delta.folder()), 4, clock.HOUR)
        assert publish(path, data)

    staged = driver.prepare(driver.batch(), insert((10, "frozen")))
    monkeypatch.setattr(LOCAL, "publish", frozen)
    if rival_is_ours:
        driver.commit(staged)
        driver.assert_holds([*ROWS, (10, "rival")])
    else:
        with pytest.raises(Unavailable):
            driver.commit(staged)
        driver.assert_holds(ROWS)


@pytest.mark.parametrize("storage", ["i", "p"])
def test_others_vectors_and_files_without_statistics_are_read(delta, driver, storage):
    (add,) = state(delta).adds.values()
    data = vectors._MAGIC + BitMap64([0, 2]).serialize()
    vector = {"storageType": storage, "sizeInBytes": len(data), "cardinality": 2}
    if storage == "i":
        vector["pathOrInlineDv"] = vectors.z85_encode(data + bytes(-len(data) % 4))
    else:
        (delta.root / "a b.bin").write_bytes(b"\x01" + vectors._frame(data))
        vector |= {"pathOrInlineDv": f"file://{delta.root}/a%20b.bin", "offset": 1}
    changed = {**add, "stats": None, "deletionVector": vector}
    commit_as_another(delta, {"add": changed}, {"remove": {"path": add["path"], "dataChange": True}})
    driver.assert_holds([ROWS[1], *ROWS[3:]])


def test_z85_matches_its_specification():
    assert vectors.z85_encode(bytes.fromhex("864FD26FB559F75B")) == "HelloWorld"


def test_damage_to_a_vector_or_the_log_is_named(delta, driver):
    driver.write(delete(ROWS[0]))
    driver.write()
    (vector,) = delta.folder().glob("*.bin")
    vector.write_bytes(vector.read_bytes()[:-6] + b"\x01" * 6)
    with pytest.raises(Damaged, match=vector.name):
        driver.read()
    delta.forget()
    middle = delta.folder() / "_delta_log" / f"{1:020d}.json"
    middle.write_text("{")
    with pytest.raises(Damaged, match="not valid JSON"):
        driver.write()
    middle.unlink()
    with pytest.raises(Damaged, match="lacks version 1"):
        driver.write()


@pytest.mark.parametrize(
    ("kind", "logged", "true"),
    [
        ("timestamptz", '"1970-01-01T01:00:00.001+01:00"', 1999),
        ("timestamp", '"1970-01-01T00:00:00.001"', 1999),
        ("decimal(20,0)", "1.8446744073709550e19", 2**64 - 1),
    ],
)
def test_others_rounded_maxima_are_widened(kind, logged, true):
    parsed = stats.parse(f'{{"maxValues":{{"k":{logged}}}}}')
    assert stats.bounds(parsed, Field(Column("k", kind, ""), "k")).upper >= true


def test_loosening_bounds_keeps_every_digit():
    text = '{"numRecords":2,"maxValues":{"d":99999999999999999999.000000001},"tightBounds":true}'
    assert stats.loosened(text, 2) == text.replace("true", "false")
