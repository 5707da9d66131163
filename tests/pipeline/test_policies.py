"""What each kind of sink makes of schema changes, through a real streaming query."""

from collections import Counter
from dataclasses import replace

import pyarrow as pa
import pytest

from tailrace.capture.fleet import Fleet, Orders
from tailrace.journal.planner import Reload
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.policy import Policy
from tailrace.model.schema import Column, Schema, TableId
from tailrace.observe.status import status
from tailrace.plugins import open_sink
from tests.harness import multiset
from tests.memory import KEYLESS, SCHEMA, TABLE, changes
from tests.pipeline.crash import DeltaLake, IcebergLake
from tests.pipeline.test_delivery import QUIET, Rig
from tests.postgres import newest

__all__ = ["newest"]

ID, A, B = SCHEMA.columns
HEAP = TableId("db", "heap")


@pytest.fixture(params=["delta", "iceberg", "postgres"])
def rig(request, spark, track, tmp_path):
    if request.param == "postgres":
        return Rig(spark, track, request.getfixturevalue("newest"))
    return Rig(spark, track, {"delta": DeltaLake, "iceberg": IcebergLake}[request.param](tmp_path / "lake"))


def content(rig, *names, table=TABLE):
    copy = open_sink(rig.spec).copy(table)
    rows = pa.concat_tables(part for reader in copy.readers for part in reader())
    assert sorted(rows.column_names) == sorted(names)
    return multiset(rows.select(names))


def test_evolving_loses_no_data_and_fills_defaults(rig):
    dropped, heap = Schema.of([ID, B], ["id"], SCHEMA), Schema.of([ID, B], [], KEYLESS)
    added = Schema.of([ID, B, Column("a", "int32", "int")], ["id"], dropped)
    added = added.with_initial(added.columns[-1], pa.scalar(3, pa.int32()))
    with rig.running():
        rig.write(
            changes((Op.INSERT, 1, "one", 1), (Op.INSERT, 2, "two", 2)),
            events.Found(HEAP, KEYLESS, True),
            changes((Op.INSERT, 1, "one", 1), (Op.INSERT, 2, "two", 2), table=HEAP, schema=KEYLESS),
        )
        rig.write(
            events.Altered(TABLE, dropped),
            changes((Op.BEFORE, 2, 2), (Op.AFTER, 2, 5), schema=dropped),
            events.Altered(HEAP, heap),
            changes((Op.DELETE, 2, 2), table=HEAP, schema=heap),
        )
        assert content(rig, "id", "a", "b") == Counter([(1, "one", 1), (2, None, 5)])
        assert content(rig, "id", "a", "b", table=HEAP) == Counter([(1, "one", 1)])
        rig.write(events.Altered(TABLE, added), changes((Op.INSERT, 3, 3, None), schema=added))
        assert content(rig, "id", "a__dropped_2", "a", "b") == Counter(
            [(1, "one", 3, 1), (2, None, 3, 5), (3, None, None, 3)]
        )
    assert rig.verify().equal and rig.verify(HEAP).equal
    rig.spec = replace(rig.spec, policy=Policy(dropped_columns="drop"))
    with rig.running():
        rig.write()
    assert content(rig, "id", "a", "b") == Counter([(1, 3, 1), (2, 3, 5), (3, None, 3)])


@pytest.mark.parametrize("rig", ["delta"], indirect=True)
def test_a_held_table_waits_alone_until_it_is_accepted_or_the_policy_changes(rig):
    wider = Schema.of([ID, A, B, Column("n", "int32", "int")], ["id"], SCHEMA)
    renamed = Schema.of([ID, replace(A, name="c"), *wider.columns[2:]], ["id"], wider)
    rig.spec = replace(rig.spec, policy=Policy("freeze"))

    def held():
        now = status(Fleet(rig.track.journal, Orders([])), [rig.spec])
        assert now.healthy == (not now.sinks[0].tables)
        return [(table.name, table.cause) for table in now.sinks[0].tables]

    with rig.running():
        rig.write(changes((Op.INSERT, 1, "a", 1)))
        rig.write(events.Altered(TABLE, wider), changes((Op.INSERT, 2, "b", 2, 2), schema=wider))
    with rig.running():
        rig.write(
            changes((Op.DELETE, 1, "a", 1, None), schema=wider), changes((Op.INSERT, 9, "q", 9), table=QUIET)
        )
    assert held() == [("db.t", "column n was added")]
    assert "holds it" in rig.verify().problem
    assert content(rig, "id", "a", "b") == Counter([(1, "a", 1)])
    assert content(rig, "id", "a", "b", table=QUIET) == Counter([(9, "q", 9)])

    rig.spec = replace(rig.spec, policy=Policy("add_only"))
    with rig.running():
        rig.write()
        assert (held(), content(rig, "id", "a", "b", "n")) == ([], Counter([(2, "b", 2, 2)]))
        rig.write(events.Altered(TABLE, renamed), changes((Op.INSERT, 3, "c", 3, 3), schema=renamed))
        rig.plans.reloads.send(Reload(rig.track.name, TABLE))  # a repair accepts nothing
        rig.write()
        assert held() == [("db.t", "column a was renamed to c")]
        rig.plans.reloads.send(Reload(rig.track.name, TABLE, accept=True))
        rig.write()
    assert (held(), content(rig, "id", "c", "b", "n")) == ([], Counter([(2, "b", 2, 2), (3, "c", 3, 3)]))
    assert rig.verify().equal


@pytest.mark.parametrize("rig", ["postgres"], indirect=True)
def test_a_sinks_substitutions_are_counted(rig):
    with rig.running():
        rig.write(changes((Op.INSERT, 1, "a\0", 1), (Op.INSERT, 2, "fine", 2)))
        rig.write(changes((Op.BEFORE, 1, "a\0", 1), (Op.AFTER, 1, "\0\0", 1)))
        rig.write(changes((Op.INSERT, 3, None, 3)))
    (table,) = status(Fleet(rig.track.journal, Orders([])), [rig.spec]).sinks[0].tables
    assert (table.name, table.substituted) == ("db.t", 2)
