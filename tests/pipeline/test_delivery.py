"""From the journal into a lake, through a real streaming query."""

import shutil
from collections import Counter
from contextlib import contextmanager
from dataclasses import replace

import pytest
from deltalake import DeltaTable, write_deltalake

from tailrace.capture.crew import Crew
from tailrace.capture.scribe import Scribe
from tailrace.journal.planner import Reload
from tailrace.journal.plans import Plans
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import Damaged
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import SinkSpec
from tailrace.pipeline.delivery import deliver
from tailrace.pipeline.jobs import Spark
from tailrace.reconcile import compare
from tailrace.reconcile.copies import verify_sink
from tests.memory import ABSENT, SCHEMA, TABLE, changes, step, transaction
from tests.pipeline.crash import DeltaLake, IcebergLake

QUIET = TableId("db", "quiet")


class Rig:
    def __init__(self, spark, track, lake):
        self.spark, self.track, self.lake = Spark(spark, 2), track, lake
        self.spec = SinkSpec("lake", lake.url, owner=track.journal.id)
        self.plans = Plans(track.journal, "lake")
        self.scribe = Scribe(track)
        if not self.scribe.state.tables:
            self.scribe.write(step(events.Found(TABLE, SCHEMA, True), events.Found(QUIET, SCHEMA, True)))

    @contextmanager
    def running(self):
        with Crew() as self.crew:
            self.crew.start(lambda: deliver(self.spark, self.track.journal, self.spec, self.crew.stopped))
            yield

    def write(self, *happened):
        self.scribe.write(step(*happened))
        self.plans.await_written(
            {self.track.name: self.track.head()}, lambda: self.crew.wait(0.05), self.spec.policy
        )

    def verify(self, table=TABLE):
        return verify_sink(self.spark, self.track.journal, self.spec, [("main", table)])["main", table]


@pytest.fixture
def rig(spark, track, tmp_path):
    return Rig(spark, track, DeltaLake(tmp_path / "a lake"))


@pytest.mark.parametrize("lake", [DeltaLake, IcebergLake])
def test_one_query_follows_every_kind_of_change(spark, track, tmp_path, lake):
    rig = Rig(spark, track, lake(tmp_path / "lake"))
    rows = rig.lake.rows
    with rig.running():
        rig.write(
            changes(
                (Op.INSERT, 1, "a", 0), (Op.INSERT, 2, "b", 0), (Op.DELETE, 1, "a", 0), (Op.INSERT, 1, "c", 0)
            )
        )
        assert (rows(TABLE), rows(QUIET)) == (Counter([(1, "c", 0), (2, "b", 0)]), Counter())

        rig.write(
            changes(
                (Op.BEFORE, 1, ABSENT, ABSENT),
                (Op.AFTER, 9, ABSENT, 1),
                (Op.BEFORE, 2, "b", 0),
                (Op.AFTER, 1, "b", 0),
            )
        )
        assert rows(TABLE) == Counter([(9, "c", 1), (1, "b", 0)])

        wider = Schema.of([*SCHEMA.columns, Column("c", "string", "text")], ["id"], SCHEMA)
        new = TableId("db", "new")
        rig.write(
            changes((Op.INSERT, 3, "d", 0)),
            events.Altered(TABLE, wider),
            changes((Op.INSERT, 4, "e", 0, "x"), schema=wider),
            events.Found(new, SCHEMA, empty=True),
            changes((Op.INSERT, 1, "n", 0), table=new),
        )
        assert rows(TABLE) == Counter(
            [(9, "c", 1, None), (1, "b", 0, None), (3, "d", 0, None), (4, "e", 0, "x")]
        )
        assert rows(new) == Counter([(1, "n", 0)])

        rig.write(events.Truncated(TABLE, transaction()), changes((Op.INSERT, 5, "f", 0, None), schema=wider))
        assert rows(TABLE) == Counter([(5, "f", 0, None)])
    assert rig.verify().equal


def test_a_batch_of_several_parts_is_one_commit(rig):
    large = "x" * (50 << 20)
    rig.scribe.write(
        step(
            changes((Op.INSERT, 1, large, 0), (Op.INSERT, 2, "kept", 0)),
            changes((Op.INSERT, 3, large, 0), (Op.BEFORE, 1, ABSENT, 0), (Op.AFTER, 1, "last", 0)),
            changes((Op.DELETE, 3, ABSENT, 0)),
        )
    )
    with rig.running():
        rig.write()
    assert rig.lake.rows(TABLE) == Counter([(1, "last", 0), (2, "kept", 0)])
    assert DeltaTable(rig.lake.folder / "db" / "t").version() == 0


def test_a_lost_table_is_filled_again_whether_busy_or_quiet(rig):
    with rig.running():
        rig.write(changes((Op.INSERT, 1, "a", 0)), changes((Op.INSERT, 1, "q", 0), table=QUIET))
        shutil.rmtree(rig.lake.folder)
        assert rig.verify().problem == "it is missing"
        rig.write(changes((Op.INSERT, 2, "b", 0)))
        assert rig.lake.rows(TABLE) == Counter([(1, "a", 0), (2, "b", 0)])
    with rig.running():
        rig.write()
    assert rig.lake.rows(QUIET) == Counter([(1, "q", 0)])


def test_verify_finds_damage_to_a_lake_and_a_reload_mends_it(rig, monkeypatch):
    monkeypatch.setattr(compare, "BUCKET_BYTES", 5000)  # through Spark's shuffle
    with rig.running():
        rig.write(changes(*((Op.INSERT, i, "a", 0) for i in range(200))))
        path = rig.lake.folder / "db" / "t"
        DeltaTable(path).delete("id = 7")
        DeltaTable(path).update({"b": "1"}, predicate="id = 8")
        write_deltalake(
            path,
            changes((Op.INSERT, 9, "a", 0)).rows[0].batch.select([4, 5, 6]).rename_columns(["id", "a", "b"]),
            mode="append",
        )
        verdict = rig.verify()
        assert sorted(verdict.examples) == ["differs  id=8  in b", "extra    id=9", "missing  id=7"]
        rig.plans.reloads.send(Reload("main", TABLE))
        rig.write()
    assert rig.verify() == replace(verdict, missing=0, extra=0, changed=0, examples=())


def test_a_damaged_segment_stops_the_sink_and_is_named(rig):
    rig.scribe.write(step(changes((Op.INSERT, 1, "a", 0))))
    path = rig.track.journal.store.root / rig.track.segment(3)
    whole = path.read_bytes()
    for offset in (100, len(whole) - 30):  # in the data, then in the footer
        path.write_bytes(whole[:offset] + b"??" + whole[offset + 2 :])
        with pytest.raises(Damaged, match=path.name), rig.running():
            rig.crew.wait(120)
    path.write_bytes(whole)
    with rig.running():
        rig.write()
    assert rig.lake.rows(TABLE) == Counter([(1, "a", 0)])


def test_two_tables_with_one_destination_are_refused_before_any_write(rig):
    twins = (TableId("a_b", "t", "c"), TableId("a", "t", "b_c"))
    with rig.running():
        rig.write(
            *(events.Found(table, SCHEMA, empty=True) for table in twins), changes((Op.INSERT, 1, "a", 0))
        )
    assert "a_b.c.t of main would be written" in rig.plans.held()["main", twins[1]]
    assert rig.lake.rows(TABLE) == Counter([(1, "a", 0)])
    assert not (rig.lake.folder / "a_b_c").exists()
