import threading
from dataclasses import replace

import pytest

from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.sink import NeedsReload
from tailrace.model.spec import SinkSpec
from tailrace.sinks.postgres import PostgresSink, reading
from tests.harness import eventually
from tests.sinks.driver import Driver, delete, insert, schema_of, table_of, update
from tests.sources.postgres.following import Tap
from tests.sources.postgres.test_values import fill, snapshot, values

TYPES = "SELECT format_type(atttypid, atttypmod) FROM pg_attribute WHERE attrelid = '{}'::regclass"
TYPES += " AND attnum > 0 AND NOT attisdropped ORDER BY attnum"
STAGED = "SELECT tablename FROM pg_tables WHERE schemaname = '_tailrace' AND tablename <> 'tables'"


def maker(database, user="postgres"):
    return lambda: PostgresSink(SinkSpec("copy", database.server.url(database.name, user), owner="0" * 32))


def from_postgres(name, holder, spelling):
    return Column(name, holder, spelling, details=(("dialect", "postgres"),))


def test_every_postgres_type_comes_back_exactly_and_most_as_themselves(db):
    fill(db)
    with Tap(db) as tap:
        read = snapshot(tap)
    driver, rows = Driver(maker(db), read[0].schema), values(read)
    driver.write(insert(*rows))
    driver.assert_holds(rows)
    pairs = zip(db.run(TYPES.format("t")), db.run(TYPES.format("shop.orders")), strict=True)
    kept = {old for (old,), (new,) in pairs if old == new}
    assert kept >= {
        "smallint",
        "uuid",
        "jsonb",
        "interval",
        "numeric",
        "character(3)",
        "tstzrange",
        "bytea[]",
    }
    keyless = Driver(maker(db), replace(read[0].schema, key=()), TableId("shop", "bag"))
    keyless.write(insert(*rows, *rows))
    keyless.write(delete(*rows))
    keyless.assert_holds(rows)


def test_a_key_whose_type_calls_different_texts_equal_is_text(newest):
    driver = Driver(maker(newest), schema_of(from_postgres("id", "string", "numeric")))
    driver.write(insert(("1.0",)))
    driver.write(insert(("1.00",)), delete(("1.0",)))
    driver.assert_holds([("1.00",)])


def test_a_column_widens_in_place_and_is_reloaded_for_any_other_change(newest):
    def retype(spelling):
        driver.schema = schema_of("id int64", from_postgres("v", "string", spelling), previous=driver.schema)

    driver = Driver(maker(newest))
    retype("character varying(1)")
    driver.write(insert((1, "a")))
    retype("text")
    driver.write(insert((2, "long")))
    driver.assert_holds([(1, "a"), (2, "long")])
    retype("jsonb")
    for part in delete((1, "a")), insert((3, "{}")):
        with pytest.raises(NeedsReload) as caught:
            driver.write(part)
        assert caught.value.table == driver.table
    driver.write(insert((3, "{}")), replace=True)
    assert newest.run("TABLE shop.orders") == [(3, {})]


def test_nul_is_written_as_a_sign_and_keys_stay_distinct(newest):
    driver = Driver(maker(newest), schema_of("id string", "many list<string>"))
    keys = ["a\0", "a", "a␀", "a␛␀", "a␛\0", "\\.", "\n\\.\n"]
    rows = [(key, [key, None]) for key in keys]
    driver.write(insert(*rows))
    driver.write(delete(rows[2]))
    driver.assert_holds(rows[:2] + rows[3:])
    stored = {"a␀", "a", "a␛␛␛␀", "a␛␛␀", "\\.", "\n\\.\n"}
    assert {key for (key,) in newest.run("SELECT id FROM shop.orders")} == stored


def test_names_that_postgres_would_cut_or_refuse_stay_apart(newest):
    long, sink = "é" * 40, maker(newest)()
    changed = sink.locate(TableId("d", long)).split('"')[3]
    names = ["item", "Item", "item_pkey", long, long + "x", changed]
    tables = [*(TableId("d", name) for name in names), TableId("pg_x", "t"), TableId("_tailrace", "tables")]
    schema = schema_of("id int64", "xmin int32", f"{long}1 int32", f"{long}2 int32")
    drivers = [Driver(maker(newest), schema, table) for table in tables]
    for number, driver in enumerate(drivers):
        driver.write(insert((number, 1, 2, 3)))
    for number, driver in enumerate(drivers):
        driver.assert_holds([(number, 1, 2, 3)])
        assert newest.run(f"TABLE {sink.locate(driver.table)}") == [(number, 1, 2, 3)]


def test_a_table_made_by_hand_is_refused_and_a_dropped_one_reloaded(newest):
    driver = Driver(maker(newest))
    driver.write(insert((1, "a")))
    newest.run("DROP TABLE shop.orders", "CREATE TABLE shop.orders (id bigint, v text)")
    with pytest.raises(TailraceError, match="not made by Tailrace"):
        driver.write(insert((2, "b")), replace=True)
    newest.run("DROP TABLE shop.orders")
    with pytest.raises(NeedsReload):
        driver.write(insert((2, "b")))


def test_all_tables_of_a_plan_change_together_even_for_an_older_snapshot(db):
    one, two = (Driver(maker(db), table=TableId("s", name)) for name in ("one", "two"))
    for driver in one, two:
        driver.write(insert((1, "old")))
    db.run("CREATE VIEW both_ AS TABLE s.one UNION ALL TABLE s.two")
    staged = [
        one.prepare(one.batch(replace=True), insert((1, "new"))),
        two.prepare(two.batch(), insert((1, "new"))),
    ]
    db.run("ALTER TABLE s.two ADD CONSTRAINT no CHECK (v <> 'new')")
    with pytest.raises(TailraceError):
        maker(db)().commit(staged)
    db.run("ALTER TABLE s.two DROP CONSTRAINT no")
    with db.connect() as reader:
        reader.execute("BEGIN ISOLATION LEVEL REPEATABLE READ; SELECT 1")
        maker(db)().commit(staged)
        assert reader.execute("TABLE both_").fetchall() == [(1, "old")] * 2
    assert db.run("TABLE both_") == [(1, "new")] * 2


def test_of_two_rivals_inside_their_transactions_one_writes(newest):
    driver = Driver(maker(newest), schema_of("v string", key=()))
    driver.write(insert(("a",)))
    staged = [driver.prepare(driver.batch(), insert(("b",))) for _ in range(2)]
    rivals = [threading.Thread(target=maker(newest)().commit, args=([each],)) for each in staged]
    with newest.connect() as blocker:
        blocker.execute("BEGIN; LOCK shop.orders")
        for rival in rivals:
            rival.start()
        eventually(lambda: newest.value("SELECT count(*) FROM pg_locks WHERE NOT granted") == 2)
    for rival in rivals:
        rival.join()
    assert driver.rows() == [("a",), ("b",)]


def test_leftovers_are_dropped_and_lost_staging_is_noticed(newest):
    driver = Driver(maker(newest))
    staged = driver.prepare(driver.batch(), insert((1, "a")))
    newest.run(f"TRUNCATE _tailrace.{newest.value(STAGED)}")  # as a crash of the server does
    with pytest.raises(Unavailable):
        driver.commit(staged)
    later = driver.prepare(replace(driver.batch(), plan=2, start=1, end=2), insert((2, "b")))
    driver.write(insert((1, "a")))
    assert len(newest.run(STAGED)) == 1
    driver.commit(later)
    assert newest.run(STAGED) == []
    driver.assert_holds([(1, "a"), (2, "b")])


def test_a_copy_stays_its_version_while_commits_go_on_and_shows_damage(newest, monkeypatch):
    monkeypatch.setattr(reading, "_PAGES_PER_READER", 3)
    driver, rows = Driver(maker(newest)), [(n, "old") for n in range(3000)]
    driver.write(insert(*rows))
    copy = driver.copy()
    driver.write(update((1, "old"), (1, "new")) + delete((2, None)))
    assert len(copy.readers) > 3
    assert driver.read(copy).sort_by("id") == table_of(rows, driver.schema)
    newest.run(
        "SELECT pg_terminate_backend(pid, 5000) FROM pg_stat_activity WHERE state = 'idle in transaction'"
    )
    with pytest.raises(Unavailable):
        driver.read(copy)
    newest.run("UPDATE shop.orders SET v = 'by hand' WHERE id = 0")
    assert (0, "by hand") in driver.rows()


def test_check_names_a_missing_grant(newest):
    user = f"{newest.name}_writer"
    newest.run(f"CREATE ROLE {user} LOGIN")
    (finding,) = maker(newest, user)().check()
    newest.run(finding.fix)
    assert maker(newest, user)().check() == []
    Driver(maker(newest, user)).write(insert((1, "a")))


@pytest.mark.parametrize(("rest", "options"), [("", {}), ("/d?x=1", {}), (":x/d", {}), ("/d", {"x": 1})])
def test_a_bad_url_or_option_is_refused(rest, options):
    with pytest.raises(ConfigError):
        PostgresSink(SinkSpec("copy", f"postgres://127.0.0.1{rest}", options=options))
