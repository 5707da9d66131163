"""Tables that others maintain, edit and put back."""

import gc
from dataclasses import replace
from datetime import datetime

import pytest

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.sink import NeedsReload
from tests.sinks.driver import PAIRS, Driver, delete, insert, rows_of, schema_of, update

campaign = pytest.mark.campaign
both = pytest.mark.parametrize("table_format", ["delta", "iceberg"])
delta = pytest.mark.parametrize("table_format", ["delta"])
iceberg = pytest.mark.parametrize("table_format", ["iceberg"])


@pytest.fixture
def driver(make_sink):
    driver = Driver(make_sink)
    driver.write(insert((1, "a"), (2, "b")))
    return driver


@pytest.fixture
def name(make_sink, driver):
    return make_sink().locate(driver.table)


@pytest.fixture
def compact(sql, name, table_format):
    rewrite = f"CALL ice.system.rewrite_data_files('{name}', options => map('rewrite-all', 'true'))"
    return lambda: sql(f"OPTIMIZE {name}" if table_format == "delta" else rewrite)


@pytest.fixture
def expire(sql, name, table_format):
    snapshots = f"CALL ice.system.expire_snapshots('{name}', TIMESTAMP '2999-01-01')"
    return lambda: sql(f"VACUUM {name} RETAIN 0 HOURS" if table_format == "delta" else snapshots)


def assert_reloads(driver):
    with pytest.raises(NeedsReload):
        driver.write(insert((9, "z")))
    driver.write(insert((8, "y")), replace=True)
    driver.write(insert((9, "z")))
    driver.assert_holds([(8, "y"), (9, "z")])


def staged(journal):
    return [path for path in (journal.store.root / "sinks").rglob("*") if path.is_file()]


@both
def test_compaction_is_tolerated_and_a_rollback_is_not(driver, sql, name, compact, table_format, journal):
    first = driver.end
    driver.stage(driver.batch(), insert((7, "of a crashed attempt")))
    driver.write(update((1, "a"), (1, "c")), delete((2, None)) + insert((3, "d")))
    compact()
    driver.write(insert((4, "e")), distinct=True)
    assert sorted(map(tuple, sql(f"SELECT * FROM {name}"))) == [(1, "c"), (3, "d"), (4, "e")]
    if table_format == "delta":
        sql(f"RESTORE TABLE {name} TO VERSION AS OF 1")
    else:
        ((oldest,),) = sql(f"SELECT snapshot_id FROM {name}.snapshots WHERE parent_id IS NULL")
        sql(f"CALL ice.system.rollback_to_snapshot('{name}', {oldest})")
    assert driver.copy().end <= first
    with pytest.raises(NeedsReload):
        driver.write(insert((5, "f")))
    assert not staged(journal)


@campaign
@both
def test_maintenance_may_remove_all_history(driver, sql, name, compact, expire, table_format):
    setting = {
        "delta": "'delta.enableDeletionVectors' = 'true'",
        "iceberg": "'write.merge.mode' = 'merge-on-read'",
    }
    sql(f"ALTER TABLE {name} SET TBLPROPERTIES ({setting[table_format]})")
    driver.write(delete((1, None)) + insert((3, "c")))
    compact()
    compact()
    expire()
    driver.assert_holds([(2, "b"), (3, "c")])
    driver.write(update((2, "b"), (2, "d")))
    driver.assert_holds([(2, "d"), (3, "c")])
    if table_format == "iceberg":
        assert len(sql(f"SELECT * FROM {name}.refs")) == 2


@campaign
@iceberg
def test_an_edit_is_noticed_after_its_snapshot_has_expired(driver, sql, name, compact, expire):
    sql(f"UPDATE {name} SET v = 'x' WHERE id = 1")
    compact()
    expire()
    assert_reloads(driver)


@campaign
@both
@pytest.mark.parametrize(
    "edit",
    ["DELETE FROM {} WHERE id = 1", "INSERT INTO {} VALUES (1, 'a')", "ALTER TABLE {} ADD COLUMN x int"],
)
def test_an_edit_needs_a_reload(driver, sql, name, edit):
    sql(edit.format(name))
    assert driver.rows() == sorted(map(tuple, sql(f"SELECT id, v FROM {name}")))
    assert_reloads(driver)


@campaign
@both
def test_an_edit_just_before_our_merge_is_noticed(driver, sql, name, before_statement, table_format):
    before_statement(lambda s: s.startswith("MERGE"), lambda: sql(f"INSERT INTO {name} VALUES (7, 'x')"))
    if table_format == "delta":
        driver.write(delete((1, None)))
    else:
        with pytest.raises(Unavailable) as caught:
            driver.write(delete((1, None)))
        assert "\tat " not in caught.value.cause and "ancestor" in caught.value.cause
    assert_reloads(driver)


@campaign
@both
def test_a_reload_and_added_columns_keep_the_tables_properties(driver, sql, name):
    sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('team' = 'sales')")
    driver.write(insert((3, "c")), replace=True)
    driver.schema = schema_of("a int32", "b timestamp", "id int64", "c date", "v string", previous=PAIRS)
    new = (1, datetime(2024, 1, 1), 4, None, "d")
    driver.write(insert(new))
    driver.assert_holds([(None, None, 3, None, "c"), new])
    assert sql(f"SHOW TBLPROPERTIES {name} ('team')")[0].value == "sales"
    assert sql(f"SELECT * FROM {name}")[0].__fields__ == ["id", "v", "a", "b", "c"]


@campaign
@both
def test_a_column_with_an_odd_name_may_come_and_go(driver):
    driver.schema = schema_of(*PAIRS.columns, Column("${a} b", "int32", ""), previous=PAIRS)
    driver.write(insert((1, "a", 1)), replace=True)
    driver.write(update((1, "a", 1), (1, "a", 2)))
    driver.assert_holds([(1, "a", 2)])
    driver.schema = PAIRS
    assert_reloads(driver)


@campaign
@both
def test_without_a_key_the_rows_that_remain_keep_their_retired_values(make_sink):
    schema = schema_of("v float64", "old string", key=())
    driver = Driver(make_sink, schema)
    driver.write(insert((0.0, "x"), (0.0, "x"), (float("nan"), "y"), (1.0, "z")))
    driver.schema = replace(schema, retired=(schema.columns[1].id,))
    driver.write(delete((-0.0, None), (float("nan"), None)))
    driver.assert_holds([(0.0, "x"), (1.0, "z")])


@campaign
@both
@pytest.mark.parametrize("table", ["tokens", "files", "Order Items"])
def test_names_that_spark_treats_specially(make_sink, table):
    driver = Driver(lambda: make_sink(name="secret"), table=TableId("delta", table))
    driver.write(insert((1, "a")))
    driver.write(delete((1, None)))
    driver.assert_holds([])


@both
def test_a_table_that_tailrace_did_not_make_is_left_alone(make_sink, sql, table_format):
    driver = Driver(make_sink, table=TableId("default", "theirs"))
    name = make_sink().locate(driver.table)
    sql(f"CREATE TABLE {name} (id bigint) USING {'parquet' if table_format == 'delta' else 'iceberg'}")
    with pytest.raises(TailraceError, match="is not Tailrace's"):
        driver.write(insert((1, "a")), replace=True)


@campaign
@both
def test_a_copy_is_one_version_and_is_exported_only_when_read(driver, journal):
    copy = driver.copy()
    driver.write(delete((1, None)))
    assert not staged(journal)
    readers = list(copy.readers)
    del copy
    gc.collect()
    assert sorted(row for reader in readers for rows in reader() for row in rows_of(rows)) == [
        (1, "a"),
        (2, "b"),
    ]
    del readers
    gc.collect()
    assert not staged(journal)


@campaign
@both
@pytest.mark.parametrize("new", [False, True])
def test_a_write_that_fails_part_way_can_be_done_again(make_sink, journal, new):
    driver = Driver(make_sink)
    if not new:
        driver.write()
    broken = driver.prepare(driver.batch(2), insert((1, "a")), insert((2, "b")), distinct=True)
    journal.store.delete(broken.parts[1].file.name)
    with pytest.raises(Unavailable, match="is gone or damaged") as caught:
        driver.commit(broken)
    assert len(str(caught.value)) < 400
    driver.write(insert((1, "a")), insert((2, "b")))
    driver.assert_holds([(1, "a"), (2, "b")])


@campaign
@delta
def test_a_table_that_would_forget_its_plan_is_refused(driver, sql, name):
    sql(f"ALTER TABLE {name} SET TBLPROPERTIES ('delta.setTransactionRetentionDuration' = '1 day')")
    with pytest.raises(TailraceError, match="UNSET TBLPROPERTIES"):
        driver.write()


@campaign
@delta
def test_a_folder_in_the_way_is_named(make_sink, sql, warehouse):
    sql("CREATE NAMESPACE IF NOT EXISTS shop")
    (warehouse / "shop.db/orders").mkdir()
    (warehouse / "shop.db/orders/file").touch()
    with pytest.raises(TailraceError, match=r"shop\.db/orders.* Move or delete") as caught:
        Driver(make_sink).write()
    assert not isinstance(caught.value, Unavailable)
