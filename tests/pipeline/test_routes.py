"""Routes and merged tables, from a journal into a real lake. Only Spark is left out, for speed."""

import pickle
import random
import shutil
from collections import Counter
from dataclasses import replace
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import DeltaTable

from tailrace.capture.scribe import Scribe
from tailrace.journal import Journal
from tailrace.journal.planner import Reload
from tailrace.journal.plans import Plans
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Request, Resume
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.policy import Policy
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import Rule, SinkSpec
from tailrace.pipeline import parts
from tailrace.pipeline.batches import plan_parts
from tailrace.pipeline.guard import audit
from tailrace.pipeline.writing import PlanWriter
from tailrace.reconcile.copies import refill_damaged, verify_sink
from tests.harness import InProcess
from tests.memory import ABSENT, COLUMNS, KEYLESS, SCHEMA, changes, step, transaction
from tests.pipeline.crash import DeltaLake, IcebergLake

BY_TENANT = Route("tenant_{tenant}.{table}", "saas.{table}")
MERGED = TableId("saas", "t")
A, B, C = (TableId(f"tenant_{name}", "t") for name in "abc")


class Frame:
    def __init__(self, makers):
        self.partitions = [maker() for maker in makers]

    def mapInArrow(self, function, schema):
        self.partitions = [function(batches) for batches in self.partitions]
        return self


class NoSpark(InProcess):
    parallelism = 2

    def frame(self, makers, schema):
        return Frame(pickle.loads(pickle.dumps(makers)))

    def equipped(self, function):
        return function

    def collect(self, label, frame):
        return [pickle.loads(batch[0][0].as_py()) for batches in frame.partitions for batch in batches]


class Rig:
    def __init__(self, folder, lake=DeltaLake, **policy):
        self.journal, self.lake = Journal.open(folder / "journal", create=True), lake(folder / "lake")
        self.policy = Policy(**{"routes": (BY_TENANT,), **policy})
        self.scribes, self.plans = {}, Plans(self.journal, "lake")

    @property
    def spec(self):
        return SinkSpec("lake", self.lake.url, owner=self.journal.id, policy=self.policy)

    def log(self, *happened, track="main"):
        if track not in self.scribes:
            self.scribes[track] = Scribe(Track(self.journal, track))
        self.scribes[track].write(step(*happened))

    def write(self, *happened, track="main"):
        self.log(*happened, track=track)
        self.plans = Plans(self.journal, "lake")
        cut = {track.name: track.head() for track in Track.all(self.journal)}
        while not self.plans.has_written(cut, self.policy):
            self.deliver()

    def deliver(self):
        self.plan = self.plans.due(self.policy)
        found = plan_parts(self.journal, self.plan)
        frame = Frame([lambda: parts.to_rows(self.journal, found)])
        PlanWriter(NoSpark(), self.journal, self.spec).write(frame)
        self.plans.finish(self.plan.number)

    def start(self, *tables, schema=SCHEMA, track="main"):
        """Each has the row 1."""
        for table in tables:
            self.log(
                events.Found(table, schema, True), insert(table, 1, "one", 0, schema=schema), track=track
            )
        self.write()

    def rows(self, table=MERGED):
        return sorted(self.lake.rows(table).elements(), key=repr)

    def columns(self):
        return [field.name for field in DeltaTable(self.lake.folder / "saas" / "t").schema().fields]

    def held(self):
        return {table: cause for (_, table), cause in self.plans.held().items()}

    def verify(self, *tables):
        verdicts = verify_sink(NoSpark(), self.journal, self.spec, [("main", table) for table in tables])
        return [verdicts["main", table] for table in tables]

    def touched(self):
        """The tenants whose old rows the last plan discarded."""
        (batch,) = {part.header.batch for part in plan_parts(self.journal, self.plan)}
        return "all" if batch.replace else [tenant for (tenant,) in batch.purge]


def insert(table, *row, schema=SCHEMA):
    return changes((Op.INSERT, *row), table=table, schema=schema)


def retype(rig, table, schema, *rows):
    """As a repair does, after a change of type or key."""
    rig.write(events.Found(table, schema, True), *(insert(table, *row, schema=schema) for row in rows))


def read_again(rig, table):
    """As a repair does that finds no difference."""
    state = rig.scribes["main"].state.tables[table]
    resume = Resume(table, state.epoch, 0, state.since, (Group((Piece(table, SCHEMA.id),)),))
    rig.scribes["main"].write(step(), [Request(resume=(resume,))])
    rig.write()


@pytest.fixture
def rig(tmp_path):
    return Rig(tmp_path)


@pytest.mark.parametrize("lake", [DeltaLake, IcebergLake])
def test_truncate_removal_and_return_touch_one_tenants_rows(tmp_path, lake):
    rig = Rig(tmp_path, lake)
    rig.start(A, B, TableId("other", "t"))
    rig.start(C, track="second")
    assert rig.rows() == [(tenant, 1, "one", 0) for tenant in "abc"]
    assert rig.rows(TableId("other", "t")) == [(1, "one", 0)]

    rig.log(changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 5, ABSENT, 7), table=B))
    rig.write(insert(A, 2, "lost", 0), events.Truncated(A, transaction()), insert(A, 3, "new", 0))
    assert (rig.touched(), rig.rows()) == (
        ["a"],
        [("a", 3, "new", 0), ("b", 5, "one", 7), ("c", 1, "one", 0)],
    )

    rig.write(insert(B, 6, "late", 0), events.Gone(B, "removed"))
    assert (rig.touched(), rig.rows()) == (["b"], [("a", 3, "new", 0), ("c", 1, "one", 0)])
    rig.scribes["main"].write(step(), pauses=[Rule("*", True)])
    rig.write(events.Found(TableId("other", "u"), SCHEMA, True), track="second")
    rig.scribes["main"].write(step(), pauses=[])
    rig.write(events.Found(B, SCHEMA), events.Found(TableId("other", "v"), SCHEMA, True))
    assert len(rig.rows()) == 2  # neither a pause nor being found brings its old rows back
    read_again(rig, B)
    assert [row for row in rig.rows() if row[0] == "b"] == [("b", 5, "one", 7), ("b", 6, "late", 0)]
    assert all(verdict.equal for verdict in rig.verify(A, B))

    rig.log(events.Gone(C, "dropped"), track="second")
    rig.write(events.Gone(A, "dropped"), events.Gone(B, "dropped"))
    assert rig.rows() == []


def test_the_last_tenant_goes_and_returns_while_other_routes_change(rig):
    rig.start(A)
    rig.policy = Policy(routes=(Route("x.y", "y.x"), BY_TENANT))
    rig.write(events.Gone(A, "dropped"))
    assert rig.rows() == []
    rig.policy = Policy(routes=(replace(BY_TENANT, to="new.{table}"),))
    rig.write(events.Found(A, SCHEMA))
    read_again(rig, A)
    assert rig.rows(TableId("new", "t")) == [("a", 1, "one", 0)]


def test_a_route_may_keep_the_rows_of_a_removed_tenant(tmp_path):
    rig = Rig(tmp_path, routes=(replace(BY_TENANT, keep_removed=True),))
    rig.start(A, B)
    rig.write(events.Gone(A, "dropped"), insert(B, 2, "two", 0))
    assert len(rig.rows()) == 3


def test_tenants_migrate_one_at_a_time(rig):
    rig.start(A, B)
    added = Schema.of([*SCHEMA.columns, Column("c", "int32", "int")], ["id"], SCHEMA)
    added = added.with_initial(added.columns[3], pa.scalar(9, pa.int32()))
    rig.write(events.Altered(A, added))
    assert (rig.touched(), rig.rows()) == (["a"], [("a", 1, "one", 0, 9), ("b", 1, "one", 0, None)])

    renamed = replace(
        SCHEMA, columns=(SCHEMA.columns[0], replace(SCHEMA.columns[1], name="z"), SCHEMA.columns[2])
    )
    rig.write(events.Altered(B, renamed))
    assert (rig.touched(), rig.columns()) == (["b"], ["tenant", "id", "a", "b", "c", "z"])
    assert rig.rows() == [("a", 1, "one", 0, 9, None), ("b", 1, None, 0, None, "one")]

    rig.write(events.Altered(A, replace(added, columns=(*renamed.columns, added.columns[3]))))
    assert (rig.columns(), rig.rows()[0]) == (["tenant", "id", "b", "c", "z"], ("a", 1, 0, 9, "one"))
    assert all(verdict.equal for verdict in rig.verify(A, B))


def test_types_widen_or_stand_side_by_side_until_all_agree(rig):
    def with_b(kind):
        return Schema.of(
            [*SCHEMA.columns[:2], Column("B", kind, kind)], ["id"], replace(SCHEMA, last_id=len(kind))
        )

    rig.start(A, B)
    retype(rig, A, with_b("decimal(5,2)"), (1, "one", Decimal("0.25")))
    assert rig.rows() == [("a", 1, "one", Decimal("0.25")), ("b", 1, "one", Decimal("0.00"))]
    retype(rig, A, with_b("string"), (1, "one", "x"))
    assert (rig.touched(), rig.columns()) == (["a"], ["tenant", "id", "a", "b", "b__string"])
    assert rig.rows() == [("a", 1, "one", None, "x"), ("b", 1, "one", 0, None)]
    retype(rig, B, with_b("string"), (1, "one", "y"))
    assert (rig.columns(), rig.rows()) == (
        ["tenant", "id", "a", "b"],
        [("a", 1, "one", "x"), ("b", 1, "one", "y")],
    )


def test_a_tenant_with_another_key_waits_for_the_rest_and_keeps_its_rows(rig):
    rig.start(A, B)
    rekeyed = Schema.of(SCHEMA.columns, ["id", "b"], SCHEMA)
    retype(rig, A, rekeyed, (1, "x", 1), (1, "y", 2))
    assert "its key" in rig.plans.held()["main", A]
    shutil.rmtree(rig.lake.folder)
    rig.write(insert(B, 2, "two", 0))
    assert rig.rows() == [("a", 1, "one", 0), ("b", 1, "one", 0), ("b", 2, "two", 0)]
    retype(rig, B, rekeyed, (1, "z", 1))
    assert (rig.plans.held(), rig.rows()) == ({}, [("a", 1, "x", 1), ("a", 1, "y", 2), ("b", 1, "z", 1)])


def test_a_policy_holds_one_tenant(tmp_path):
    rig = Rig(tmp_path, schema_changes="freeze")
    rig.start(A, B)
    wider = Schema.of([*SCHEMA.columns, Column("c", "string", "text")], ["id"], SCHEMA)
    rig.write(events.Altered(A, wider), insert(A, 2, "two", 0, "c", schema=wider), insert(B, 2, "two", 0))
    assert [row[:2] for row in rig.rows()] == [("a", 1), ("b", 1), ("b", 2)]
    rig.plans.reloads.send(Reload("main", A, accept=True))
    rig.write()
    assert (rig.touched(), rig.rows()[1]) == (["a"], ("a", 2, "two", 0, "c"))


def test_a_column_named_like_the_placeholder_is_refused(rig):
    rig.start(A)
    rig.start(B, schema=Schema.of([*COLUMNS[:2], Column("Tenant", "int64", "")], ["id"]))
    assert (rig.plans.held()["main", B], len(rig.rows())) == (
        "its column Tenant is named like the route's placeholder {tenant}",
        1,
    )


def test_a_newcomer_never_overwrites_a_table_but_a_moved_one_takes_its_place(tmp_path):
    rig = Rig(tmp_path, routes=())
    rig.start(A)
    rig.write(events.Found(A, SCHEMA, True), insert(A, 2, "moved", 0), track="second")
    assert (list(rig.plans.held()), rig.rows(A)) == ([("second", A)], [(1, "one", 0)])
    rig.write(events.Gone(A, "dropped"))
    assert (rig.plans.held(), rig.rows(A)) == ({}, [(2, "moved", 0)])


def test_new_routes_fill_their_tables_even_where_two_swap_places(tmp_path):
    rig = Rig(tmp_path, routes=())
    rig.log(events.Found(A, SCHEMA, True), events.Found(B, SCHEMA, True))
    rig.write(insert(A, 1, "a", 0), insert(B, 1, "b", 0))
    rig.policy = Policy(routes=(Route("tenant_a.t", "tenant_b.t"), Route("tenant_b.t", "tenant_a.t")))
    rig.write()
    assert (rig.rows(A), rig.rows(B)) == ([(1, "b", 0)], [(1, "a", 0)])
    rig.policy = Policy(routes=(BY_TENANT,))
    rig.write()
    assert rig.rows() == [("a", 1, "a", 0), ("b", 1, "b", 0)]


def test_verify_names_the_tenant_that_differs_and_a_lost_table_is_filled_again(rig):
    rig.start(A, B)
    rig.log(insert(A, 2, "not yet delivered", 0))
    DeltaTable(rig.lake.folder / "saas" / "t").update({"b": "1"}, predicate="tenant = 'b'")
    a, b = rig.verify(A, B)
    assert (a.equal, a.behind, b.examples) == (True, 1, ("differs  tenant='b' id=1  in b",))
    assert rig.verify(A)[0].equal
    assert refill_damaged(NoSpark(), rig.journal, rig.spec, [("main", A), ("main", B)]) == [("main", B)]
    rig.write()
    whole = rig.rows()
    shutil.rmtree(rig.lake.folder)
    assert rig.verify(A)[0].problem == "it is missing"
    audit(NoSpark(), rig.journal, rig.spec)
    rig.write()
    assert rig.rows() == whole == [("a", 1, "one", 0), ("a", 2, "not yet delivered", 0), ("b", 1, "one", 0)]


@pytest.mark.parametrize(("seed", "schema"), [(1, SCHEMA), (2, KEYLESS), (3, SCHEMA)])
def test_a_merged_table_is_the_union_of_its_tenants_after_any_history(tmp_path, seed, schema):
    chance, rig = random.Random(seed), Rig(tmp_path, dropped_columns="drop")
    schemas, content = {}, {}
    for _ in range(25):
        for _ in range(chance.randint(1, 5)):
            table, dice = chance.choice([A, B, C]), chance.random()
            track, own = f"main/{table.database}", schemas.get(table, schema)
            if table not in content:
                content[table], schemas[table] = [], own
                rig.log(events.Found(table, own, True), track=track)
            elif dice < 0.1:
                del content[table]
                rig.log(events.Gone(table, "dropped"), track=track)
            elif dice < 0.2:
                content[table] = []
                rig.log(events.Truncated(table, transaction()), track=track)
            elif dice < 0.35:
                kept = own.columns[:3] if len(own.columns) > 3 else (*own.columns, Column("c", "int64", ""))
                schemas[table] = Schema.of(kept, [column.name for column in own.key_columns], own)
                content[table] = [(*row, None)[:4] if len(kept) > 3 else row[:3] for row in content[table]]
                rig.log(events.Altered(table, schemas[table]), track=track)
            else:
                row = (chance.randrange(3), "x", chance.randrange(2), 5)[: len(own.columns)]
                old = (
                    [each for each in content[table] if each[0] == row[0]][:1]
                    if own.key or dice < 0.6
                    else []
                )
                for each in old:
                    content[table].remove(each)
                content[table].append(row)
                images = [*((Op.DELETE, *each) for each in old), (Op.INSERT, *row)]
                rig.log(changes(*images, table=table, schema=own), track=track)
        rig.write()
        wanted = Counter((t.database[-1], *row, None)[:5] for t, rows in content.items() for row in rows)
        assert Counter((*row, None)[:5] for row in rig.rows()) == wanted
