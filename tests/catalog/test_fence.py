"""A rival freezes in its commit, while another writes that plan and the next."""

import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from itertools import count

import pytest

from tailrace.model.errors import Unavailable
from tailrace.model.schema import TableId
from tailrace.model.sink import Staged
from tailrace.pipeline.catalog.staging import Part, Staging
from tests.sinks.driver import Driver, delete, insert, schema_of

pytestmark = pytest.mark.parametrize("table_format", ["delta", "iceberg"])

BAG = schema_of("v string", key=())  # without a key, a batch that is written twice shows
WIDER = schema_of("v string", "n int32", key=(), previous=BAG)
OTHER = schema_of("w string", key=())

# Each way to write: the schema, the batch, whether it replaces, and the rows that it leaves of "a" and "b".
WRITES = {
    "create": (BAG, insert(("c",)), False, [("c",)]),
    "append": (BAG, insert(("c",)), False, [("a",), ("b",), ("c",)]),
    "merge": (BAG, delete(("a",)) + insert(("c",)), False, [("b",), ("c",)]),
    "widen": (WIDER, insert(("c", 1)), False, [("a", None), ("b", None), ("c", 1)]),
    "overwrite": (BAG, insert(("c",)), True, [("c",)]),
    "recreate": (OTHER, insert(("c",)), True, [("c",)]),
}


@pytest.fixture(autouse=True)
def staged_files_stay(monkeypatch):
    """Or the rival would fail for want of them, fence or no fence."""
    monkeypatch.setattr(Staging, "finish", lambda *_: None)


class Race:
    def __init__(self, make_sink, write, name="orders"):
        self.driver = driver = Driver(make_sink, BAG, TableId("shop", name))
        if write != "create":
            driver.write(insert(("a",), ("b",)))
        driver.schema, self._part, self._replace, rows = WRITES[write]
        self._next = ("d", None)[: len(driver.schema.columns)]
        self.expected = [*rows, self._next]
        self.rival = driver.prepare(driver.batch(len(self._part), self._replace), self._part)

    def overtake(self):
        self.driver.write(self._part, replace=self._replace)
        self.driver.write(insert(self._next))


def test_a_rival_that_wakes_before_its_merge_changes_nothing(make_sink, before_statement):
    race = Race(make_sink, "merge")
    fired = before_statement(lambda statement: statement.startswith("MERGE"), race.overtake)
    race.driver.commit(race.rival)
    assert fired
    race.driver.assert_holds(race.expected)


@pytest.mark.campaign
@pytest.mark.parametrize("write", WRITES)
def test_a_rival_may_freeze_before_any_statement(make_sink, before_statement, write):
    for number in count():
        race, seen = Race(make_sink, write, f"t{number}"), count()
        fired = before_statement(
            lambda statement: not statement.startswith(("SHOW", "SELECT")) and next(seen) == number,  # noqa: B023
            race.overtake,
        )
        race.driver.commit(race.rival)
        if not fired:
            assert number
            return
        race.driver.assert_holds(race.expected)


@pytest.mark.campaign
@pytest.mark.parametrize("write", WRITES)
def test_a_rival_may_freeze_within_its_statement(make_sink, tmp_path, table_format, write):
    frozen, thawed = tmp_path / "frozen", tmp_path / "thawed"

    class Slow(Part):
        def numbered(self, store, number):
            frozen.touch()
            while not thawed.exists():
                time.sleep(0.05)
            return Part.numbered(self, store, number)

    race = Race(make_sink, write)
    (part,) = race.rival.parts
    with ThreadPoolExecutor() as threads:
        rival = threads.submit(
            make_sink().commit, [Staged(race.rival.batch, [Slow(part.file, part.only_adds)])]
        )
        try:
            while not frozen.exists() and not rival.done():
                time.sleep(0.05)
            assert frozen.exists(), f"the rival ended without freezing: {rival.exception()!r}"
            race.overtake()
        finally:
            thawed.touch()
        rival.result()
    copy = race.driver.copy()
    if (table_format, write) == ("iceberg", "recreate") and copy.end != race.driver.end:
        # The window that docs/catalogs.md states. The table says how far back it went, so it is reloaded.
        assert (copy.end, race.driver.rows()) == (race.rival.batch.end, race.expected[:-1])
    else:
        race.driver.assert_holds(race.expected)


@pytest.mark.campaign
def test_threads_do_not_see_one_anothers_settings(make_sink, cluster):
    drivers = [Driver(make_sink, BAG, TableId("threads", f"t{number}")) for number in range(4)]
    sink, users = make_sink(), cluster.session.conf.getAll

    def write(number):
        driver = drivers[number]
        driver.make_sink = lambda: sink
        for _ in range(3):
            for _ in range(3):  # they race to make the namespace
                with suppress(Unavailable):
                    driver.write(insert(*[(str(number),)] * (number + 1)))
                    break

    with ThreadPoolExecutor(4) as threads:
        writes = [threads.submit(write, number) for number in range(4)]
        while not all(each.done() for each in writes):
            assert cluster.session.conf.getAll == users
            time.sleep(0.2)
    for number, driver in enumerate(drivers):
        writes[number].result()
        driver.assert_holds([(str(number),)] * 3 * (number + 1))
