"""The differential format, read by our reader and, as a campaign, by the `differential-dataflow` crate."""

import json
import random
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest

from tailrace.formats.consolidation import Consolidation
from tailrace.journal import history, planner
from tailrace.journal.planner import Reload
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Request, Resume
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.style import Style
from tailrace.observe.tail import Tail
from tests.formats.strands import unframed
from tests.memory import COLUMNS, KEYLESS, SCHEMA, TABLE, Memory, changes, transaction
from tests.outlets import crate
from tests.outlets.rig import Rig
from tests.seeds import seeds

JSON, AVRO = Style("differential"), Style("differential-avro")
TOPIC = "main.db.t"


def as_state(listed, names=("id", "a", "b")):
    return dict(Counter(frozenset(zip(names, row, strict=True)) for row in listed))


def messages(rig, topic=TOPIC):
    if not rig.sink.style.avro:
        return rig.sink.values(topic)
    found = []
    for value in (record["value"] for record in rig.sink.records if record["topic"] == topic):
        datum = unframed(rig.sink.registry, value)
        found.append({"updates": datum} if isinstance(datum, list) else {"progress": datum})
    return found


def final(decoder, rig, topic=TOPIC):
    states, upper = crate.states(decoder, messages(rig, topic))
    assert upper == rig.plans.last()[0].time + 1
    assert all(count > 0 for state in states.values() for count in state.values())
    return states[max(states)] if states else {}


def begun(folder, style=JSON, schema=SCHEMA, **settings):
    rig = Rig(folder, style, **settings)
    rig.send(events.Found(TABLE, schema, empty=True))
    return rig


@pytest.mark.parametrize("seed", seeds(6, 12))
def test_every_completed_time_is_a_state_that_the_source_had(decoder, tmp_path, monkeypatch, seed):
    if seed % 4 == 3:  # so that many keys have one hash
        monkeypatch.setattr(history, "digests", lambda rows, real=history.digests: _weak(real(rows)))
    chance, schema = random.Random(seed), KEYLESS if seed % 3 == 2 else SCHEMA
    source = Memory(schema, sparse=seed % 3 == 1)
    rig = begun(tmp_path, AVRO if seed % 2 else JSON, schema, atomic=seed < 4)
    rig.sink.crashes = lambda: chance.random() < 0.1
    had = []
    for round in range(14):
        picky = chance.random() < 0.25 and round < 13
        rig.sink.refuses = lambda record, picky=picky: picky and chance.random() < 0.5
        if chance.random() < 0.6 or round == 13:
            rig.plans.reloads.send(Reload("main", TABLE))
        for _ in range(chance.randint(1, 3)):
            for _ in range(chance.randint(0, 8)):
                source.truncate() if chance.random() < 0.02 else source.change_at_random(chance)
            rig.log(*source.log)
            source.log.clear()
        had.append(as_state(source.rows))
        rig.send()
    sent = messages(rig)
    sent += chance.choices(sent, k=len(sent) // 2)
    chance.shuffle(sent)
    states, upper = crate.states(decoder, sent)
    assert upper == rig.plans.last()[0].time + 1
    later = iter(had)
    assert all(state in later for state in states.values())  # and in that order
    assert len(states) > 3 and states[max(states)] == had[-1]


def _weak(digests):
    """Keeps the low bits, which tell rows apart, and two of those by which keys are found."""
    return pa.array(digests.to_numpy() & np.uint64(3 << 62 | (1 << 28) - 1))


def test_a_reader_stalls_without_an_update_so_the_test_above_can_fail(decoder, tmp_path):
    rig = begun(tmp_path)
    rig.send(changes((Op.INSERT, 1, "a", 0)))
    states, upper = crate.states(decoder, [m for m in messages(rig) if "updates" not in m])
    assert states == {} and upper <= rig.plans.last()[0].time


def test_updates_are_consolidated_and_progress_comes_after_them(tmp_path):
    rig = begun(tmp_path, schema=KEYLESS)
    images = [(Op.INSERT, 1, "a", 0)] * 2 + [(Op.INSERT, 2, "b", 0), (Op.DELETE, 2, "b", 0)]
    rig.send(changes(*images, schema=KEYLESS))
    first, updates, progress = messages(rig)
    (lower,), time = first["progress"]["upper"], rig.plans.last()[0].time
    assert first["progress"]["lower"] == [0]
    assert updates == {
        "collection": TOPIC,
        "updates": [{"data": {"id": 1, "a": "a", "b": 0}, "time": time, "diff": 2}],
    }
    assert progress["progress"] == {
        "lower": [lower],
        "upper": [time + 1],
        "counts": [{"time": time, "count": 1}],
    }


@pytest.mark.parametrize("schema", [SCHEMA, KEYLESS])
def test_a_row_that_was_never_sent_is_never_retracted(decoder, tmp_path, schema):
    rig = begun(tmp_path, schema=schema)
    rig.send(changes((Op.DELETE, 1, "a", 0), (Op.BEFORE, 2, "a", 0), (Op.AFTER, 2, "b", 0), schema=schema))
    assert final(decoder, rig) == as_state([(2, "b", 0)])
    rig.send(changes((Op.INSERT, 1, "a", 0), schema=schema))
    assert final(decoder, rig) == as_state([(1, "a", 0), (2, "b", 0)])


def test_a_retraction_is_the_row_that_was_sent_whatever_the_log_says_it_was(decoder, tmp_path):
    rig = begun(tmp_path)
    rig.send(changes((Op.INSERT, 1, "sent", 0), (Op.INSERT, 2, "sent", 0)))
    rig.send(changes((Op.BEFORE, 1, "unlogged", 0), (Op.AFTER, 1, "new", 0), (Op.INSERT, 2, "again", 0)))
    assert final(decoder, rig) == as_state([(1, "new", 0), (2, "again", 0)])


def test_a_repair_that_replaces_a_table_sends_only_what_differs(decoder, tmp_path):
    rig = begun(tmp_path)
    rig.send(changes((Op.INSERT, 1, "same", 0), (Op.INSERT, 2, "old", 0)))
    rig.log(events.Unreadable(TABLE, "it was altered"))
    rig.log(changes((Op.INSERT, 1, "same", 0), (Op.INSERT, 3, "new", 0)))
    state = rig.scribes["main"].state
    groups = (Group((Piece(TABLE, SCHEMA.id, rows=1, truncate=True),)),)
    resume = Resume(TABLE, state.tables[TABLE].epoch, 0, state.sequence - 1, groups)
    rig.log(requests=[Request(resume=(resume,))])
    rig.send()
    assert [(u["data"]["id"], u["diff"]) for u in messages(rig)[-2]["updates"]] == [(2, -1), (3, 1)]
    assert final(decoder, rig) == as_state([(1, "same", 0), (3, "new", 0)])


@pytest.mark.parametrize("style", [JSON, AVRO])
@pytest.mark.parametrize("key", [["id"], []])
def test_a_schema_change_retracts_the_rows_as_they_were_written(decoder, tmp_path, style, key):
    first, added = Schema.of(COLUMNS, key), Column("c", "int64", "bigint")
    second = Schema.of([*COLUMNS[:2], added], key, first)
    second = second.with_initial(second.columns[2], pa.scalar(7))
    rig = begun(tmp_path, style, first)
    rig.send(changes((Op.INSERT, 1, "a", 0), (Op.INSERT, 2, "a", 0), schema=first))
    rig.send(events.Altered(TABLE, second))
    rig.send(changes((Op.BEFORE, 1, "a", 7), (Op.AFTER, 1, "b", 8), schema=second))
    assert final(decoder, rig) == as_state([(1, "b", 8), (2, "a", 7)], ("id", "a", "c"))


def test_the_two_zeros_are_one_row(tmp_path):
    schema = Schema.of([Column("x", "float64", "double"), Column("y", "list<float32>", "real[]")], [])
    rig = begun(tmp_path, schema=schema)
    rig.send(changes((Op.INSERT, -0.0, [1.5, None, -0.0]), schema=schema))
    rig.send(changes((Op.DELETE, 0.0, [1.5, None, 0.0]), schema=schema))
    rows = [json.dumps(m["updates"][0]["data"]) for m in messages(rig) if "updates" in m]
    assert rows == ['{"x": 0.0, "y": [1.5, null, 0.0]}'] * 2


def test_a_table_that_moves_takes_its_place_with_it_and_back(decoder, tmp_path):
    rig = Rig(tmp_path, JSON)
    rig.send(events.Found(TABLE, SCHEMA, empty=True), changes((Op.INSERT, 1, "old", 0)), track="main/one")
    rig.send(events.Gone(TABLE, "it was removed"), track="main/one")
    assert final(decoder, rig) == as_state([(1, "old", 0)])
    rig.send(events.Found(TABLE, SCHEMA, empty=True), changes((Op.INSERT, 1, "new", 0)), track="main/two")
    rig.log(events.Gone(TABLE, "it was removed"), track="main/two")
    rig.log(events.Found(TABLE, SCHEMA), track="main/one")  # and has yet to be read
    rig.restart()
    rig.send()
    assert final(decoder, rig) == as_state([(1, "new", 0)])
    rig.send(events.Found(TABLE, SCHEMA, empty=True), changes((Op.INSERT, 1, "back", 0)), track="main/one")
    assert final(decoder, rig) == as_state([(1, "back", 0)])


@pytest.mark.parametrize("route", [Route("{a}.t", "refused"), Route("nothing", "none")])
def test_a_table_that_could_never_be_sent_may_be_routed_elsewhere(decoder, tmp_path, route):
    table, first = TableId("db", "t") if "{" in route.pattern else TableId("db", "é"), TableId("db", "_")
    rig = Rig(tmp_path, JSON, routes=(route,))
    rig.send(events.Found(first, SCHEMA, empty=True))
    rig.send(events.Found(table, SCHEMA, empty=True), changes((Op.INSERT, 1, "a", 0), table=table))
    rig.send(changes((Op.INSERT, 2, "a", 0), table=table), changes((Op.INSERT, 9, "a", 0), table=first))
    assert list(rig.plans.held()) == [("main", table)]
    rig.reroute(Route(table.name, "elsewhere"))
    rig.send()
    assert final(decoder, rig, "elsewhere") == as_state([(1, "a", 0), (2, "a", 0)])
    assert (final(decoder, rig, "main.db._"), rig.plans.held()) == (as_state([(9, "a", 0)]), {})


def test_a_tenant_that_moves_to_another_partition_is_retracted_where_it_was(decoder, tmp_path):
    rig, tenant = Rig(tmp_path, JSON, routes=(Route("t_{tenant}.t", "saas"),)), TableId("t_a", "t")
    other = TableId("t_b", "t")
    for track, table in ("one", tenant), ("two", other):
        rig.log(
            events.Found(table, SCHEMA, empty=True), changes((Op.INSERT, 1, "x", 0), table=table), track=track
        )
    rig.send()
    rig.log(events.Gone(tenant, "it was removed"), track="one")
    moved = changes((Op.INSERT, 1, "x", 0), (Op.INSERT, 2, "y", 0), table=tenant)
    rig.send(events.Found(tenant, SCHEMA, empty=True), moved, track="two")
    names = ("tenant", "id", "a", "b")
    assert final(decoder, rig, "saas") == as_state(
        [("a", 1, "x", 0), ("a", 2, "y", 0), ("b", 1, "x", 0)], names
    )
    rig.send(events.Gone(other, "it was removed"), track="two")
    assert final(decoder, rig, "saas") == as_state([("a", 1, "x", 0), ("a", 2, "y", 0)], names)


def test_a_retry_sends_the_time_that_failed_however_much_has_come_since(tmp_path):
    rig = begun(tmp_path, atomic=False)
    rig.sink.refuses = lambda record: b"progress" in record["value"]
    rig.send(changes((Op.INSERT, 1, "a", 0)))
    rig.send(changes((Op.DELETE, 1, "a", 0)))
    assert list(rig.plans.held()) == [("main", TABLE)]
    rig.sink.refuses = lambda record: False
    rig.plans.reloads.send(Reload("main", TABLE))
    rig.send()
    failed, again, last = (m["updates"] for m in messages(rig) if "updates" in m)
    assert failed == again and [update["diff"] for update in again + last] == [1, -1]


def test_progress_is_repeated_after_a_restart_and_advances_when_idle(tmp_path, monkeypatch):
    rig = begun(tmp_path)
    rig.send(changes((Op.INSERT, 1, "a", 0)))
    before = messages(rig)
    rig.send()
    assert messages(rig) == before
    rig.restart()
    rig.send()
    repeated, onward = (m["progress"] for m in messages(rig)[len(before) :])
    assert repeated == before[-1]["progress"] and onward["lower"] == repeated["upper"]
    monkeypatch.setattr(planner, "IDLE_SECONDS", -1)
    plan = rig.plans.due(rig.policy)
    assert plan.start == plan.end and plan.time >= plan.lower == onward["upper"][0] and not plan.repeats


@pytest.mark.parametrize("from_start", [True, False])
def test_a_tail_is_a_whole_collection_wherever_it_starts(decoder, tmp_path, from_start):
    rig = begun(tmp_path)
    rig.log(changes((Op.INSERT, 1, "a", 0), (Op.INSERT, 2, "a", 0)))
    tail = Tail(rig.journal, JSON, lambda table: True, from_start)
    rig.log(changes((Op.BEFORE, 1, "a", 0), (Op.AFTER, 1, "b", 0)))
    rig.log(events.Truncated(TABLE, transaction()), changes((Op.INSERT, 3, "c", 0)))
    seen = [json.loads(value) for each in tail.new() for value in each.records["value"].to_pylist()]
    assert list(crate.states(decoder, seen)[0].values()) == [
        as_state([(1, "a", 0), (2, "a", 0)]),
        as_state([(1, "b", 0), (2, "a", 0)]),
        as_state([(3, "c", 0)]),
    ]


def test_rows_beyond_memory_are_consolidated_through_a_file():
    chance, expected, consolidation = random.Random(1), Counter(), Consolidation(memory=2000)
    for _ in range(20):
        pairs = [(b"row %d" % chance.randrange(300), chance.choice([-1, 1])) for _ in range(100)]
        for row, diff in pairs:
            expected[row] += diff
        consolidation.add(pa.array([r for r, _ in pairs], pa.large_binary()), np.array([d for _, d in pairs]))
    totals = list(consolidation.totals())
    found = [pair for rows, diffs in totals for pair in zip(rows.to_pylist(), diffs, strict=True)]
    assert len(totals) > 1 and sorted(found) == sorted(pair for pair in expected.items() if pair[1])
