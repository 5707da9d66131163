"""Projections, filters and functions, on Spark."""

import json
import random
from dataclasses import replace
from datetime import UTC, date, datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from pyspark.sql import functions as F

from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError, Fenced
from tailrace.model.policy import Policy
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import SinkSpec
from tailrace.model.style import Style
from tailrace.model.transforms import Term, Transform
from tailrace.pipeline.shaping import functions, query
from tailrace.pipeline.shaping.shaper import Shaper
from tests.memory import COLUMNS, KEYLESS, SCHEMA, TABLE, Memory, changes
from tests.pipeline.shaping.rig import Rig
from tests.pipeline.shaping.test_modes import FOUND, snapshot, update
from tests.pipeline.test_routes import BY_TENANT, MERGED, A, B, C, insert
from tests.seeds import seeds
from tests.sending import send_due
from tests.streams import records


@pytest.fixture
def rig(tmp_path, spark):
    return Rig(tmp_path, spark)


def test_a_row_that_leaves_the_filter_is_deleted_and_one_that_enters_is_inserted(rig):
    rig.transform(projection="id AS code, b * 2 AS twice", filter="a <> 'draft'")
    snapshot(rig, (1, "sent", 1), (2, "draft", 2), (3, "sent", 3), (4, "sent", 4), (5, None, 5))
    head = rig.head
    rig.write(
        changes(
            *update((1, "sent", 1), (1, "draft", 1)),
            *update((2, "draft", 2), (2, "sent", 2)),
            *update((3, "sent", 3), (3, "paid", 3)),  # which no one downstream can see
            *update((4, "draft", 0), (4, "paid", 5)),  # the log's old row follows a change that it lacks
            (Op.DELETE, 5, None, 5),
        )
    )
    assert rig.sent(head) == [(Op.DELETE, 1, 2), (Op.INSERT, 2, 4), (Op.BEFORE, 4, 8), (Op.AFTER, 4, 10)]
    assert rig.values("code", "twice") == [(2, 4), (3, 6), (4, 10)]


def test_a_new_transform_sends_only_the_difference_and_drops_what_it_leaves_out(rig):
    rig.write(FOUND, changes((Op.INSERT, 1, "secret", 1), (Op.INSERT, 2, "secret", 2)))
    fork = Track(rig.journal, "main").head()
    rig.transform(projection="* EXCEPT (a)", filter="b > 1")
    rig.write()
    assert (rig.sent(fork), rig.table()) == ([(Op.DELETE, 1, 1)], [{"id": 2, "b": 2}])
    rig.policy = replace(rig.policy, transforms=())
    rig.restart()
    rig.write()
    assert rig.values() == [(1, "secret", 1), (2, "secret", 2)]


def test_a_table_is_held_while_it_lacks_a_column_and_others_flow(rig):
    other, narrow = TableId("db", "other"), Schema.of(SCHEMA.columns[:2], ["id"], SCHEMA)
    rig.transform("t", projection="*, b + 1 AS next")
    rig.start(TABLE, other)
    rig.write(events.Altered(TABLE, narrow), insert(TABLE, 2, "x", schema=narrow), insert(other, 2, "x", 0))
    assert "`b` cannot be resolved" in rig.held()[TABLE]
    assert (rig.values("id"), rig.values("id", table=other)) == ([(1,)], [(1,), (2,)])
    again = Schema.of(COLUMNS, ["id"], narrow)
    rig.write(events.Altered(TABLE, again.with_initial(again.columns[2], pa.scalar(7))))
    assert (rig.held(), rig.values("id", "b", "next")) == ({}, [(1, 7, 8), (2, 7, 8)])


def test_a_name_that_passes_from_an_alias_to_a_column_shapes_the_table_afresh(rig):
    rig.transform(projection="id, b AS c", filter="c > 0")
    rig.write(FOUND, insert(TABLE, 1, "x", 1))
    assert rig.values() == [(1, 1)]
    rig.write(events.Altered(TABLE, Schema.of([*SCHEMA.columns, Column("C", "int32", "")], ["id"], SCHEMA)))
    assert rig.values() == []


def test_another_time_zone_shapes_the_table_afresh(tmp_path, spark):
    rig = Rig(tmp_path, session := spark.newSession())
    rig.transform(projection="id, hour(timestamp_seconds(b)) AS hour")
    rig.write(FOUND, insert(TABLE, 1, "x", 0))
    session.conf.set("spark.sql.session.timeZone", "Asia/Tokyo")
    rig.restart()
    rig.write()
    assert rig.values() == [(1, 9)]


def test_without_a_key_a_row_is_deleted_even_if_its_function_now_gives_another(rig):
    stamp = [1]
    rig.transform(python=functions.register(lambda rows: rows.withColumn("b", F.lit(stamp[0]))))
    rig.write(events.Found(TABLE, KEYLESS, True), insert(TABLE, 1, "x", 0, schema=KEYLESS))
    assert rig.values() == [(1, "x", 1)]
    stamp[0] = 2
    rig.write(changes((Op.DELETE, 1, "x", 0), schema=KEYLESS))
    assert (rig.held(), rig.values()) == ({}, [])


def test_a_value_that_fails_holds_only_its_tenant_until_it_is_corrected(tmp_path, spark):
    rig = Rig(tmp_path, spark, routes=(BY_TENANT,))
    projection = "*, concat(tenant, 6 DIV (b + 1)) AS tag"
    rig.transform("saas.t", projection=projection, filter="tenant <> 'c'", partition_by=(Term("tag"),))
    for table in A, B, C:
        rig.log(events.Found(table, SCHEMA, True))
    rig.write(insert(A, 1, "x", -1), insert(B, 1, "x", 2), insert(C, 1, "x", 2))
    assert list(rig.held()) == [A] and "Division by zero" in rig.held()[A]
    assert rig.table(MERGED) == [{"tenant": "b", "id": 1, "a": "x", "b": 2, "tag": "b2"}]
    rig.plans.reshape([("main", A)])
    rig.log(changes(*update((1, "x", -1), (1, "x", 1)), table=A))
    rig.write()
    assert (rig.held(), rig.values("tag", table=MERGED)) == ({}, [("a3",), ("b2",)])


def test_a_function_may_join_and_verify_sees_when_its_lookup_has_changed(rig, spark):
    names = {}

    def named(rows):
        if not names:
            raise OSError("the lookup is down")
        return rows.join(spark.createDataFrame(list(names.items()), "a string, name string"), "a").drop("a")

    rig.transform(python=functions.register(named))
    rig.write(FOUND, changes((Op.INSERT, 1, "x", 0), (Op.INSERT, 2, "y", 0)))
    assert "the lookup is down" in rig.held()[TABLE]
    names["x"] = "ex"
    rig.plans.reshape([("main", TABLE)])
    rig.write()
    assert rig.values() == [(1, 0, "ex")]
    names["y"] = "why"
    assert not rig.verified()
    rig.plans.reshape([("main", TABLE)])
    rig.write()
    assert rig.values() == [(1, 0, "ex"), (2, 0, "why")] and rig.verified()


@pytest.mark.parametrize(
    ("transform", "cause"),
    [
        ({"projection": "id + 0 AS id, a"}, "lack the key column id"),
        ({"projection": "*, upper(a) AS A"}, "it gives 2 columns named a"),
        ({"filter": "b", "projection": "id"}, "is not a boolean"),
        ({"projection": "id, parse_json(a) AS doc"}, "its transform fails on a row"),
        ({"python": lambda rows: rows.select("id", "a")}, "does not pass on the column _row"),
        ({"python": lambda rows: None}, "it returns NoneType, not a DataFrame"),
        ({"python": lambda rows: {}["oops"]}, "KeyError: 'oops'"),
        ({"python": lambda rows: rows.withColumn("a", F.explode(F.array("a", "a")))}, "several rows of one"),
    ],
)
def test_what_cannot_work_holds_the_table(rig, transform, cause):
    rig.transform(**{k: functions.register(v) if callable(v) else v for k, v in transform.items()})
    rig.write(FOUND, insert(TABLE, 1, "x", 0))
    assert cause in rig.held()[TABLE]


def test_what_is_no_sql_or_no_function_is_told_at_the_start(rig, tmp_path):
    for transform, message in (
        (Transform("t", projection="a b c"), "The projection for t in sink lake is not Spark SQL"),
        (Transform("t", filter="a = 'x"), "The filter for t in sink lake is not Spark SQL"),
        (Transform("t", python="json:nothing"), "has no function nothing"),
        (Transform("t", python="no_such_module:f"), "There is no Python module no_such_module"),
    ):
        with pytest.raises(ConfigError, match=message):
            query.check(rig.spark, "lake", transform)


def test_every_type_and_any_name_passes_through(rig):
    values = {
        "boolean": True,
        "int32": -(2**31),
        "float32": 0.5,
        "float64": float("inf"),
        "date": date(1, 1, 1),
        "timestamp": datetime(1582, 10, 10, 1, 2, 3, 4),
        "timestamptz": datetime(9999, 12, 31, 23, 59, 59, 999999, UTC),
        "string": "\0😀",
        "binary": b"\xff",
        "decimal(38,10)": Decimal("-" + "9" * 28 + ".0000000001"),
        "list<int64>": [1, None],
    }
    columns = [Column(f"{kind}` ${{system:user.dir}}.y", kind, kind) for kind in values]
    schema = Schema.of([COLUMNS[0], *columns], ["id"])
    rig.transform(
        projection="*, named_struct('k', '${system:user.dir}', 'v', NULL) AS doc -- a comment",
        filter="doc IS NOT NULL",
    )
    rig.write(events.Found(TABLE, schema, True), insert(TABLE, 1, *values.values(), schema=schema))
    assert not rig.held()
    assert rig.sent() == [(Op.INSERT, 1, *values.values(), '{"k":"${system:user.dir}","v":null}')]


def test_messages_are_shaped_and_go_on_from_where_they_were(rig, tmp_path):
    def send(*happened, **transform):
        policy = Policy(transforms=(Transform("db.t", **transform),))
        spec = SinkSpec("out", f"files:{tmp_path}/out", options={"format": "maxwell"}, policy=policy)
        spec = replace(spec, owner=rig.journal.id)
        rig.log(*happened)
        send_due(rig.journal, spec)
        if (journal := Plans(rig.journal, "out").journal).branch:
            Shaper(rig.spark, journal, spec).advance()
            send_due(rig.journal, spec)

    rig.journal.save_kinds({"main": "mysql"})
    send(FOUND, changes((Op.INSERT, 1, "x", 1), (Op.INSERT, 2, "y", 2)))
    time = "timestamp_ntz '2026-01-02 03:04:05.000006' AS at"
    send(changes(*update((2, "y", 2), (2, "y", 3))), projection=f"id, b, {time}", filter="a = 'y'")
    files = sorted((tmp_path / "out").rglob("*.jsonl*"))
    lines = [line for file in files for line in pa.input_stream(str(file)).read().splitlines()]
    sent = [(each["type"], each["data"]["id"], each["data"]["b"]) for each in map(json.loads, lines)]
    assert sent == [("insert", 1, 1), ("insert", 2, 2), ("delete", 1, 1), ("update", 2, 2), ("update", 2, 3)]
    for kind in "mysql", "postgres", "sqlserver", "dynamodb":
        rig.journal.save_kinds({"main": kind})
        with pytest.MonkeyPatch.context() as patch:
            patch.setattr("tailrace.journal.root._known_kinds", {})
            last = records(Track(Plans(rig.journal, "out").journal, "main"), Style())[-1]
        assert json.loads(last["value"])["after"] == {"id": 2, "b": 3, "at": 1767323045000006}


def test_a_rival_that_was_frozen_commits_nothing(tmp_path):
    rig = Rig(tmp_path, mode="append")
    rig.start(TABLE)
    frozen = rig.shaper
    rig.restart()
    rig.write(insert(TABLE, 2, "x", 0))
    with pytest.raises(Fenced):
        frozen._heads._heads = Track.heads(rig.journal)
        frozen.advance()
    rig.write(insert(TABLE, 3, "x", 0))
    assert rig.values("id") == [(1,), (2,), (3,)]


@pytest.mark.parametrize("seed", seeds(1, 6))
@pytest.mark.parametrize("schema", [SCHEMA, KEYLESS], ids=["keyed", "keyless"])
def test_the_sink_is_always_the_transform_of_its_source(rig, schema, seed):
    transforms = [
        ({"projection": "id, b % 3 AS c", "filter": "a = 'x'"}, lambda i, a, b: a == "x" and (i, b % 3)),
        ({"filter": "b < 600"}, lambda i, a, b: b < 600 and (i, a, b)),
        ({}, lambda *row: row),
    ]
    chance, source = random.Random(seed), Memory(schema, sparse=bool(schema.key))
    rig.log(events.Found(TABLE, schema, True))
    for settings, expected in chance.sample(transforms, 3):
        rig.transform(**settings)
        for _ in range(2):
            for _ in range(40):
                source.truncate() if chance.random() < 0.01 else source.change_at_random(chance)
            rig.write(*source.log)
            source.log.clear()
            assert rig.values() == sorted(filter(None, (expected(*row) for row in source.rows)), key=repr)
    assert rig.verified()
