"""What every sink must do. Subclass `SinkContract`, and give it the fixture `make_sink`.

`make_sink(owner=..., name=...)`, both optional, makes a new sink object for one destination, empty at first.
"""

import random
from contextlib import suppress
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pytest

from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Column, TableId
from tailrace.model.sink import NeedsReload
from tests.sinks.driver import PAIRS, Driver, delete, insert, schema_of, update

NAN, INF = float("nan"), float("inf")

# At least three different values of each type, among them its edges.
VALUES = {
    "boolean": [True, False, None],
    "int32": [-(2**31), 0, 2**31 - 1],
    "int64": [-(2**63), 0, 2**63 - 1],
    "float32": [1.5, NAN, -INF, 0.0],
    "float64": [0.1, NAN, INF, 0.0, 5e-324],
    "decimal(5,2)": [Decimal("-999.99"), Decimal("0.00"), Decimal("12.50")],
    "decimal(12,2)": [Decimal("-9999999999.99"), Decimal("0.01"), Decimal("12.50")],
    "decimal(20,0)": [Decimal(0), Decimal(2**63 - 1), Decimal(2**63), Decimal(2**64 - 1), Decimal(2**64 - 2)],
    "decimal(38,10)": [Decimal("9" * 28 + "." + "9" * 10), Decimal("-0.0000000001"), Decimal("1.0000000000")],
    "date": [date(1, 1, 1), date(1969, 12, 31), date(9999, 12, 31)],
    "timestamp": [
        datetime(1, 1, 1),
        datetime(2025, 3, 9, 2, 30, 0, 1),
        datetime(9999, 12, 31, 23, 59, 59, 999999),
    ],
    "timestamptz": [
        datetime(1969, 12, 31, 23, 59, 59, 999999, UTC),
        datetime(2025, 11, 2, 6, 30, tzinfo=UTC),
        datetime(2025, 11, 2, 7, 30, 0, 999, UTC),
    ],
    "string": ["", "a", "A", "a ", "€é😀", "'; DROP TABLE x; --", "z" * 100 + "1", "z" * 100 + "2"],
    "binary": [b"", b"\x00", b"\x00\x00", b"\xff" * 100, b"\xff" * 101],
    "list<int32>": [[], [1, None, 3], [None]],
    "list<string>": [["a", ""], ["a"], []],
}
EVERY_TYPE = schema_of("id int64", *(f"c{number} {kind}" for number, kind in enumerate(VALUES)))


def row_of_every_type(number):
    return (number, *([*values, None][number % (len(values) + 1)] for values in VALUES.values()))


def write_or_reload(driver, part, content):
    """As the pipeline does. Returns whether the sink asked for the whole content."""
    try:
        driver.write(part)
    except NeedsReload:
        driver.write(insert(*content), replace=True, distinct=True)
        return True
    return False


class Model:
    """A source table under random changes."""

    def __init__(self, seed, keyed):
        self.random, self.keyed, self.rows = random.Random(seed), keyed, []

    def row(self):
        pick = self.random.choice
        return pick(range(40 if self.keyed else 3)), pick(["a", "A", "", None]), pick([None, *range(3)])

    def changes(self, count):
        images = []
        for _ in range(count):
            action = (
                self.random.choice(["insert", "insert", "update", "move", "delete"])
                if self.rows
                else "insert"
            )
            old = None if action == "insert" else self.rows.pop(self.random.randrange(len(self.rows)))
            new = self.row()
            if old and (action == "update" or (self.keyed and self._taken(new))):
                new = (*old[:2], new[2])
            if action == "delete":
                images += delete((*old[:2], None) if self.keyed else old)
            elif not (self.keyed and self._taken(new)):
                self.rows.append(new)
                images += update(old, new) if old else insert(new)
        return images

    def _taken(self, new):
        return any(row[:2] == new[:2] for row in self.rows)


class SinkContract:
    model_batches = 25

    @pytest.fixture
    def driver(self, make_sink):
        return Driver(make_sink)

    def test_a_fresh_destination_passes_the_check_and_has_no_table(self, make_sink, driver):
        assert not [finding for finding in make_sink().check() if finding.fatal]
        assert driver.copy() is None

    def test_an_empty_batch_creates_the_table(self, driver):
        driver.write()
        driver.assert_holds([])
        driver.write(insert((1, "a")))
        driver.write()
        driver.assert_holds([(1, "a")])

    def test_the_last_change_of_a_key_wins(self, driver):
        driver.write(
            insert((1, "a"), (2, "x")) + update((1, "a"), (1, "b")) + delete((1, "b")) + insert((1, "c"))
        )
        driver.assert_holds([(1, "c"), (2, "x")])
        driver.write(delete((2, None), (99, None)) + insert((3, "y")) + delete((3, None)))
        driver.assert_holds([(1, "c")])

    def test_later_parts_supersede_earlier_ones(self, driver):
        driver.write(insert((1, "old"), (2, "old"), (3, "old")))
        driver.write(
            update((1, None), (1, "first")) + delete((2, None)) + insert((4, "first"), (5, "first")),
            [],
            update((1, None), (1, "second")) + delete((4, None)),
            insert((2, "third")) + update((1, None), (1, "third")),
        )
        driver.assert_holds([(1, "third"), (2, "third"), (3, "old"), (5, "first")])

    def test_an_update_may_be_split_between_parts(self, driver):
        driver.write(insert((1, "a")))
        before, after = update((1, "a"), (1, "b"))
        driver.write([before], [after])
        driver.assert_holds([(1, "b")])

    def test_keys_move(self, driver):
        driver.write(insert((1, "a"), (2, "b")))
        driver.write(update((1, "a"), (9, "a")) + update((2, "b"), (1, "b")))
        driver.assert_holds([(1, "b"), (9, "a")])

    def test_changes_follow_a_snapshot_in_one_batch(self, driver):
        parts = insert((1, "a"), (2, "b")), insert((3, "c")), delete((1, None)) + update((3, "c"), (3, "d"))
        driver.write(*parts, distinct=[True, True, False])
        driver.assert_holds([(2, "b"), (3, "d")])

    def test_every_type_survives(self, make_sink):
        driver = Driver(make_sink, EVERY_TYPE)
        rows = [row_of_every_type(number) for number in range(12)]
        driver.write(insert(*rows))
        driver.write(delete(rows[5]))
        driver.assert_holds(rows[:5] + rows[6:])

    @pytest.mark.parametrize("kind", [kind for kind in VALUES if not kind.startswith("list")])
    def test_keys_of_every_type(self, make_sink, kind):
        driver = Driver(make_sink, schema_of(f"id {kind}", "v int32"))
        first, *others = VALUES[kind]
        driver.write(insert((first, 0), (others[0], 0)))
        driver.write(insert(*((key, 0) for key in others[1:])))
        for key in others:
            driver.write(update((key, 0), (key, 1)))
        driver.assert_holds([(first, 0), *((key, 1) for key in others)])
        driver.write(delete((first, None), (others[-1], None)))
        driver.assert_holds([(key, 1) for key in others[:-1]])

    def test_negative_zero_is_the_key_zero(self, make_sink):
        driver = Driver(make_sink, schema_of("id float64", "v int32"))
        driver.write(insert((0.0, 1), (1.0, 1)))
        driver.write(delete((-0.0, None)))
        driver.assert_holds([(1.0, 1)])

    @pytest.mark.parametrize("key", [("day",), ("n", "day")])
    def test_null_in_a_key_matches_null(self, make_sink, key):
        driver = Driver(make_sink, schema_of("n int32", "day date", "v string", key=key))
        day = date(2024, 1, 31)
        driver.write(insert((1, None, "a"), (1, day, "b")))
        driver.write(update((1, None, "a"), (1, None, "c")))
        driver.assert_holds([(1, None, "c"), (1, day, "b")])
        driver.write(delete((1, None, None)))
        driver.assert_holds([(1, day, "b")])

    def test_a_table_without_a_key_is_a_multiset(self, make_sink):
        driver = Driver(make_sink, schema_of("v string", "w list<int32>", key=()))
        x, nothing = ("x", [1]), (None, None)
        driver.write(insert(x, x, x, nothing), distinct=True)
        driver.write(insert(x, x))
        driver.write(delete(x, nothing))
        driver.assert_holds([x] * 4)
        driver.write(insert(x, nothing, nothing), delete(x, x), delete(x, nothing) + update(x, ("x", [2])))
        driver.assert_holds([x, nothing, ("x", [2])])

    def test_a_replayed_plan_writes_nothing(self, make_sink):
        driver = Driver(make_sink, schema_of("v string", key=()))
        first = driver.write(insert(("a",)))
        second = driver.write(insert(("b",)))
        for batch, row in (second, ("b",)), (first, ("a",)), (replace(first, replace=True), ("a",)):
            driver.commit(driver.prepare(batch, insert(row)))
            driver.assert_holds([("a",), ("b",)])

    def test_a_commit_may_run_twice(self, driver):
        driver.write(insert((1, "a"), (2, "b")))
        staged = driver.prepare(driver.batch(), delete((1, None)) + insert((3, "c")))
        driver.commit(staged)
        driver.commit(staged)
        driver.assert_holds([(2, "b"), (3, "c")])

    def test_plans_may_skip_a_table(self, driver):
        driver.write(insert((1, "a")))
        driver.plan += 10
        driver.write(insert((2, "b")))
        driver.assert_holds([(1, "a"), (2, "b")])

    @pytest.mark.parametrize("key", [("id",), ()])
    def test_of_two_rivals_one_writes(self, make_sink, key):
        driver = Driver(make_sink, schema_of("id int64", "v string", key=key))
        for part in insert((1, "a"), (2, "b")), update((1, "a"), (1, "c")) + insert((3, "d")):
            batch = driver.batch()
            for staged in [driver.prepare(batch, part), driver.prepare(batch, part)]:
                driver.commit(staged)
        driver.assert_holds([(1, "c"), (2, "b"), (3, "d")])

    def test_a_rival_that_wakes_late_changes_nothing(self, driver):
        driver.write(insert((1, "a")))
        part = update((1, "a"), (1, "b"))
        after_stage, after_tasks = driver.stage(driver.batch(2), part), driver.prepare(driver.batch(2), part)
        driver.write(part)
        driver.write(update((1, "b"), (1, "c")))
        driver.commit(after_tasks)
        with suppress(Unavailable):
            driver.commit(driver.work(after_stage))
        driver.assert_holds([(1, "c")])

    @pytest.mark.parametrize("step", ["stage", "prepare"])
    def test_a_crash_before_the_commit_shows_nothing(self, driver, step):
        getattr(driver, step)(driver.batch(), insert((1, "a"), (2, "b")))
        assert driver.copy() is None
        driver.write(insert((1, "a"), (2, "b")))
        part = delete((1, None)) + insert((3, "c"))
        getattr(driver, step)(driver.batch(2), part)
        driver.assert_holds([(1, "a"), (2, "b")])
        driver.write(part)
        driver.assert_holds([(2, "b"), (3, "c")])

    def test_a_task_may_run_twice(self, driver):
        driver.write(insert((1, "a"), (2, "b")))
        staged = driver.stage(driver.batch(), update((1, "a"), (1, "c")), delete((2, None)))
        first = driver.work(staged)
        driver.work(staged)
        driver.commit(first)
        driver.assert_holds([(1, "c")])

    def test_replace_discards_rows_whatever_the_end_and_the_schema(self, driver):
        driver.write(insert((1, "a"), (2, "b")))
        driver.write(insert((3, "c"), (4, "d")), delete((4, None)), replace=True)
        driver.assert_holds([(3, "c")])
        driver.schema, driver.end = schema_of("v float64", "id string", "n int32", key=("n",)), 500
        driver.write(insert((0.5, "x", 1)), replace=True, distinct=True)
        driver.assert_holds([(0.5, "x", 1)])
        driver.write(replace=True)
        driver.assert_holds([])

    @pytest.mark.parametrize("key", [("shard", "100%", "id"), ()])
    def test_a_purge_takes_some_tenants_old_rows_and_no_others(self, make_sink, key):
        driver = Driver(make_sink, schema_of("shard string", "100% string", "id int64", key=key))
        kept, odd = [("a", "y", 1), ("b", "x", 1), ("A", "x", 1)], "'; %s \\"
        driver.write(insert(("a", "x", 1), ("a", "x", 2), ("b", odd, 1), *kept))
        parts = insert(("a", "x", 1), ("a", "x", 3)), delete(("a", "x", 1))
        driver.commit(driver.prepare(replace(driver.batch(3), purge=(("a", "x"), ("b", odd))), *parts))
        driver.assert_holds([("a", "x", 3), *kept])
        driver.commit(driver.prepare(replace(driver.batch(), purge=(("a", "x"),))))
        driver.assert_holds(kept)

    def test_a_table_that_is_missing_or_out_of_step_needs_a_reload(self, driver):
        driver.end = 7
        assert write_or_reload(driver, insert((2, "b")), [(1, "a"), (2, "b")])
        for step in 5, -1:
            driver.end += step
            assert write_or_reload(driver, insert((3, "c")), [(1, "a"), (3, "c")])
            driver.assert_holds([(1, "a"), (3, "c")])

    @pytest.mark.parametrize("other", [{"owner": "f" * 32}, {"name": "other"}])
    @pytest.mark.parametrize("replacing", [False, True])
    def test_anothers_table_is_refused(self, make_sink, driver, other, replacing):
        driver.write(insert((1, "a")))
        stranger = Driver(lambda: make_sink(**other))
        for stranger.plan, stranger.end in (0, 0), (driver.plan, driver.end):
            with pytest.raises(TailraceError) as caught:
                stranger.write(insert((2, "b")), replace=replacing)
            assert not isinstance(caught.value, NeedsReload | Unavailable)
            assert caught.value.remedy
        driver.assert_holds([(1, "a")])

    def test_an_added_column_is_null_in_old_rows(self, driver):
        driver.write(insert((1, "a")))
        driver.schema = schema_of("id int64", "v string", "n int32", previous=PAIRS)
        driver.write()
        driver.assert_holds([(1, "a", None)])
        driver.schema = schema_of("id int64", "v string", "n int32", "t timestamp", previous=driver.schema)
        driver.write(insert((2, "b", 5, datetime(2024, 1, 1))))
        driver.assert_holds([(1, "a", None, None), (2, "b", 5, datetime(2024, 1, 1))])

    @pytest.mark.parametrize(
        "change", ["drop", "rename", "swap", "retype", "reorder", "re-add", "key", "no key"]
    )
    def test_other_schema_changes_are_followed_or_need_a_reload(self, make_sink, change):
        old = schema_of("id int64", "a string", "b string")
        key, a, b = old.columns
        driver = Driver(make_sink, old)
        driver.write(insert((1, "a1", "b1"), (2, "a2", "b2")))
        values = {a.id: "a{}", b.id: "b{}"}

        def row(number):
            cells = (number if c.id == key.id else values.get(c.id) for c in driver.schema.columns)
            return tuple(cell.format(number) if isinstance(cell, str) else cell for cell in cells)

        steps = {
            "drop": [(key, b)],
            "rename": [(replace(key, name="k"), replace(a, name="z"), b)],
            "swap": [(key, replace(a, name="b"), replace(b, name="a"))],
            "retype": [(key, "a int32", b)],
            "reorder": [(b, key, a)],
            "re-add": [(key, b), (key, b, "a string")],
        }
        for number, columns in enumerate(steps.get(change, [old.columns]), 2):
            names = {"key": ("b",), "no key": (), "rename": ("k",)}.get(change, ("id",))
            driver.schema = schema_of(*columns, key=names, previous=driver.schema)
            content = [row(1), row(number + 1)]
            write_or_reload(driver, delete(row(number)) + insert(row(number + 1)), content)
            driver.assert_holds(content)

    def test_a_new_key_does_not_take_rows_that_once_shared_it(self, driver):
        driver.write(insert((1, "same"), (2, "same")))
        driver.schema = schema_of(*PAIRS.columns, key=("v",), previous=PAIRS)
        write_or_reload(driver, delete((2, "same")), [(1, "same")])
        driver.assert_holds([(1, "same")])

    def test_names_stay_text(self, make_sink):
        names = ["unit price", "a.b", "a", "x,y;(z)={}", "q\"`'", "größe", "order", "100%", "op", "copies"]
        schema = schema_of(*(Column(name, "int32", "") for name in names), key=("a.b", "unit price"))
        driver = Driver(make_sink, schema, TableId("my db", 'a"; b.c/../%s'))
        driver.write(insert(tuple(range(10)), tuple(range(1, 11))))
        driver.write(delete(tuple(range(10))))
        driver.assert_holds([tuple(range(1, 11))])

    def test_tables_are_kept_apart(self, make_sink):
        tables = [TableId("a", "t"), TableId("b", "t"), TableId("a", "u"), TableId("a", "t", "s")]
        assert len({make_sink().locate(table) for table in tables}) == len(tables)
        drivers = [Driver(make_sink, table=table) for table in tables]
        staged = [driver.prepare(driver.batch(), insert((1, str(driver.table)))) for driver in drivers]
        sink = make_sink()
        for together in [staged] if sink.atomic else [[each] for each in staged]:
            sink.commit(together)
        for driver in drivers:
            assert driver.rows() == [(1, str(driver.table))]

    @pytest.mark.parametrize("keyed", [True, False])
    def test_random_histories(self, make_sink, keyed):
        model = Model(seed=20 + keyed, keyed=keyed)
        chance = model.random.random
        driver = Driver(
            make_sink, schema_of("n int32", "s string", "v int64", key=("n", "s") if keyed else ())
        )
        for _ in range(self.model_batches):
            if truncate := chance() < 0.08:
                model.rows.clear()
            parts = [
                model.changes(model.random.choice([0, 3, 40])) for _ in range(model.random.randint(1, 4))
            ]
            batch = driver.batch(sum(map(len, parts)), truncate)
            rival = driver.prepare(batch, *parts) if chance() < 0.3 else None
            driver.commit(driver.prepare(batch, *parts))
            if rival and chance() < 0.5:
                driver.commit(rival)
            driver.assert_holds(model.rows)
