import json
import random
import shutil
from dataclasses import replace

import pytest

from tailrace.journal import plans
from tailrace.journal.planner import Reload
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError, Damaged, TailraceError, Unavailable
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import SinkSpec
from tailrace.model.style import Style
from tailrace.observe.sinks import held_in_sink
from tailrace.outlets import sending
from tailrace.outlets.scheme import check_scheme
from tailrace.outlets.sending import Sending
from tailrace.pipeline import streaming
from tailrace.pipeline.freight import from_rows
from tests.memory import COLUMNS, SCHEMA, TABLE, changes, rows, transaction
from tests.outlets.rig import Log, Rig
from tests.streams import records

OTHER = TableId("db", "other")
MAXWELL = Style("maxwell")


def begun(folder, style=MAXWELL, tables=(TABLE, OTHER), **settings):
    rig = Rig(folder, style, **settings)
    rig.send(*(events.Found(table, SCHEMA, empty=True) for table in tables))
    return rig


def insert(table, *keys, text="a"):
    return changes(*((Op.INSERT, key, text, 0) for key in keys), table=table)


def keys(rig, table):
    return [m["data"]["id"] for m in rig.sink.values() if m["table"] == table.name]


def essence(listed):
    return [(r["topic"], r["number"], r["key"], r["value"]) for r in listed]


def random_events(chance, labels):
    happened = []
    for _ in range(chance.randint(1, 3)):
        images = [
            [(Op.BEFORE, key, "a", 0), (Op.AFTER, key + chance.choice([0, 1000]), chance.choice("bbbbbX"), 0)]
            for key in (next(labels) for _ in range(chance.randint(1, 3)))
        ]
        for index, pair in enumerate(images):
            happened.append(
                events.Fragment("f", [rows(*pair, table=chance.choice([TABLE, OTHER]), order=2 * index)])
            )
        happened.append(events.Committed("f", transaction(str(next(labels)))))
    return happened


@pytest.mark.parametrize("atomic", [True, False])
@pytest.mark.parametrize("seed", range(6))
def test_crashes_and_refusals_lose_nothing_and_repeat_nothing_where_commits_are_atomic(
    tmp_path, seed, atomic
):
    chance, labels = random.Random(seed), iter(range(1000))
    rig = begun(tmp_path, atomic=atomic)
    rig.sink.crashes = lambda: chance.random() < 0.08
    rig.sink.is_due = lambda whole: chance.random() < (0.6 if whole else 0.3)
    for round in range(8):
        picky = chance.random() < 0.6 and round < 7
        rig.sink.refuses = lambda record, picky=picky: picky and b'"a":"X"' in record["value"]
        for name in rig.plans.held() if chance.random() < 0.5 or round == 7 else ():
            rig.plans.reloads.send(Reload(*name))
        rig.log(*random_events(chance, labels))
        rig.send(*random_events(chance, labels))
    assert rig.plans.held() == {}
    expected, sent = essence(records(Track(rig.journal, "main"), MAXWELL)), essence(rig.sink.records)
    sent = sent if atomic else list(dict.fromkeys(sent))
    assert sorted(sent, key=lambda record: record[0]) == sorted(expected, key=lambda record: record[0])


def test_a_refused_record_holds_its_table_from_there_and_the_others_flow(tmp_path):
    rig = begun(tmp_path)
    rig.sink.refuses = lambda record: b"huge" in record["value"]
    rig.send(insert(TABLE, 1), insert(TABLE, 2, text="huge"), insert(OTHER, 1), insert(TABLE, 3))
    rig.send(insert(TABLE, 4), insert(OTHER, 2))
    assert (keys(rig, TABLE), keys(rig, OTHER)) == ([1], [1, 2])
    assert held_in_sink(rig.plans) == {TABLE: ("It is too large", "Allow more. Then: tailrace resume db.t")}
    rig.plans.reloads.send(Reload("main", TABLE))
    rig.send()
    assert (keys(rig, TABLE), list(rig.plans.held())) == ([1], [("main", TABLE)])
    rig.sink.refuses = lambda record: False
    rig.plans.reloads.send(Reload("main", TABLE))
    rig.send(insert(TABLE, 5))
    assert (keys(rig, TABLE), keys(rig, OTHER), rig.plans.held()) == ([1, 2, 3, 4, 5], [1, 2], {})


def test_a_transaction_ends_for_the_sink_even_if_its_last_table_is_held(tmp_path):
    rig, wholes = begun(tmp_path), []
    rig.sink.refuses = lambda record: record["topic"].endswith("other")
    rig.send(insert(OTHER, 1))
    rig.sink.is_due = wholes.append
    fragments = [
        events.Fragment("f", [rows((Op.INSERT, 7, "a", 0), table=table, order=order)])
        for order, table in enumerate([TABLE, OTHER])
    ]
    rig.send(*fragments, events.Committed("f", transaction()))
    assert (wholes, keys(rig, TABLE)) == ([False, True], [7])


def test_a_schema_policy_holds_a_table_until_it_is_accepted(tmp_path):
    rig = begun(tmp_path, schema_changes="freeze")
    wider = Schema.of([*COLUMNS, Column("c", "int64", "bigint")], ["id"], SCHEMA)
    rig.send(insert(TABLE, 1))
    rig.send(events.Altered(TABLE, wider), changes((Op.INSERT, 2, "a", 0, 9), schema=wider), insert(OTHER, 1))
    rig.send(changes((Op.INSERT, 3, "a", 0, 9), schema=wider))
    assert (keys(rig, TABLE), rig.plans.held()) == ([1], {("main", TABLE): "column c was added"})
    rig.plans.reloads.send(Reload("main", TABLE, accept=True))
    rig.send()
    assert (keys(rig, TABLE), keys(rig, OTHER), rig.plans.held()) == ([1, 2, 3], [1], {})


def test_unlike_tables_share_a_topic_and_a_placeholder_that_is_left_out_joins_the_key(tmp_path):
    tables = [TableId("tenant_a", "t"), TableId("tenant_b", "t"), TableId("db", "x"), TableId("db", "y")]
    routes = (Route("tenant_{tenant}.{table}", "saas.{table}"), Route("*", "rest"))
    rig = begun(tmp_path, Style("flat", tombstones=False), tables, routes=routes)
    rig.send(*(insert(table, 1) for table in tables))
    assert [(r["topic"], json.loads(r["key"])) for r in rig.sink.records][:2] == [
        ("saas.t", {"tenant": "a", "id": 1}),
        ("saas.t", {"tenant": "b", "id": 1}),
    ]
    assert [r["topic"] for r in rig.sink.records][2:] == ["rest", "rest"]


def test_a_column_named_like_a_placeholder_holds_its_table(tmp_path):
    rig = begun(tmp_path, routes=(Route("{a}.t", "all"),))
    rig.send(insert(TABLE, 1), insert(OTHER, 1))
    assert rig.plans.held() == {("main", TABLE): "its column a is named like a placeholder of its route"}
    assert keys(rig, OTHER) == [1]


def test_a_refusal_that_holding_cannot_cure_fails_the_batch(tmp_path):
    rig = begun(tmp_path, Style(transaction_topic=True))
    rig.sink.refuses = lambda record: record["topic"] == "main.transaction"
    with pytest.raises(Unavailable, match=r"A record for main\.transaction was refused"):
        rig.send(insert(TABLE, 1))


def test_a_rival_that_wakes_after_its_plan_was_written_sends_nothing(tmp_path):
    rig = begun(tmp_path)
    rig.log(insert(TABLE, 1))
    frozen, late = Sending(rig.journal, "out", MAXWELL, rig.plans.due()), Log(MAXWELL, atomic=False)
    rig.send()
    frozen.write(late)
    assert (keys(rig, TABLE), late.records) == ([1], [])


def test_a_journal_that_was_restored_from_a_backup_is_told_from_the_sinks_mark(tmp_path):
    rig = begun(tmp_path)
    shutil.copytree(tmp_path / "journal", tmp_path / "backup" / "journal")
    rig.send(insert(TABLE, 1))
    restored = Rig(tmp_path / "backup", MAXWELL)
    restored.sink = rig.sink
    with pytest.raises(TailraceError, match="changes that the journal lacks"):
        restored.send(insert(TABLE, 2))


def test_a_differential_sink_keeps_its_format_its_place_and_its_tables_topics(tmp_path):
    style = Style("differential")
    rig = begun(tmp_path, style)
    rig.reroute(Route("db.later", "later"))
    for other in MAXWELL, Style("differential-avro"), replace(style, topic_prefix="new"):
        with pytest.raises(ConfigError, match="give the sink a new name"):
            check_scheme(rig.journal, "out", other, "memory:")
    with pytest.raises(ConfigError, match="which the differential format needs"):
        check_scheme(rig.journal, "out", style, "files:/elsewhere")
    (warning,) = check_scheme(rig.journal, "out", style, "memory:other")
    assert "will not send them again" in warning.problem and not warning.fatal


def test_a_table_whose_name_becomes_anothers_topic_is_held_until_it_has_a_route(tmp_path):
    first, second = TableId("db", "用户"), TableId("db", "订单")
    rig = begun(tmp_path, tables=[first])
    rig.send(events.Found(second, SCHEMA, empty=True), insert(second, 1), insert(first, 1))
    assert "both become the topic main.db.__" in rig.plans.held()["main", second]
    rig.reroute(Route("订单", "orders"))
    rig.send(insert(second, 2))
    assert [record["topic"] for record in rig.sink.records] == ["main.db.__", "orders", "orders"]
    assert rig.plans.held() == {}


@pytest.mark.parametrize("refused", [b"huge", b"tableChanges"])
def test_a_schema_is_announced_once_however_often_its_table_is_refused(tmp_path, refused):
    rig = Rig(tmp_path, Style())
    rig.journal.save_kinds({"main": "mysql"})
    rig.sink.refuses = lambda record: refused in record["value"]
    rig.send(events.Found(TABLE, SCHEMA, empty=True), insert(TABLE, 1, text="huge"))
    for cured in (False, False, True):
        assert list(rig.plans.held()) == [("main", TABLE)]
        rig.sink.refuses = lambda record, cured=cured: not cured and refused in record["value"]
        rig.plans.reloads.send(Reload("main", TABLE))
        rig.send()
    assert [record["topic"] for record in rig.sink.records] == ["main", "main.db.t"]


def test_a_start_retries_what_was_refused_a_few_tables_at_a_time(tmp_path, monkeypatch):
    monkeypatch.setattr(sending, "_MOST_REJECTIONS", 2)
    monkeypatch.setattr(plans, "_MOST_RETRIES", 2)
    tables = [TableId("db", f"t{number}") for number in range(4)]
    rig = begun(tmp_path, tables=[*tables, OTHER])
    monkeypatch.setattr(sending, "open_stream", lambda spec: rig.sink)
    rig.sink.refuses = lambda record: b"huge" in record["value"]
    for table in tables[1:]:
        rig.send(insert(table, 1, text="huge"))
    sending.begin(rig.journal, SinkSpec("out", "memory:"))
    rig.send(insert(OTHER, 1))
    assert (keys(rig, OTHER), len(rig.plans.held())) == ([1], 3)
    # The last refusal is only in the mark of a plan that was cut short.
    rig.log(insert(tables[0], 1, text="huge"), insert(OTHER, 2), insert(OTHER, 3, text="stop"))
    rig.sink.crashes = lambda: any(b"stop" in record["value"] for record in rig.sink._open)
    with pytest.raises(Unavailable, match="crashed"):
        Sending(rig.journal, "out", MAXWELL, rig.plans.due()).write(rig.sink)
    rig.sink.refuses, rig.sink.crashes = lambda record: False, lambda: False
    sending.begin(rig.journal, SinkSpec("out", "memory:"))
    rig.send()
    assert ([keys(rig, table) for table in tables], rig.plans.held()) == ([[1]] * 4, {})


def test_losing_the_record_of_holds_is_an_error_and_no_gap(tmp_path):
    rig = begun(tmp_path)
    rig.log(insert(TABLE, 1))
    rig.journal.store.delete(f"sinks/out/plans/{rig.plans.due().number - 1:020d}.done")
    with pytest.raises(Damaged, match="it is missing"):
        rig.send()


@pytest.mark.parametrize("style", [MAXWELL, Style("differential")])
def test_a_plan_for_the_driver_comes_in_slices_that_make_the_whole(tmp_path, monkeypatch, style):
    rig = begun(tmp_path, style)
    rig.log(*(insert(table, key) for key in range(3) for table in (TABLE, OTHER)))
    plan = rig.plans.due()
    monkeypatch.setattr(streaming, "_DRIVER_BYTES", 1)
    slices = streaming.slices(rig.journal, "out", style, plan.number, at_driver=True)
    batches = [batch for part in slices for batch in streaming.to_rows(rig.journal, "out", style, part)]
    monkeypatch.setattr(streaming, "open_stream", lambda spec: rig.sink)
    streaming._send(rig.journal, SinkSpec("out", ""), from_rows(batches))
    sent = [row for m in rig.sink.values() for row in m.get("updates", [m] * ("data" in m))]
    assert len(slices) > 1 and sorted(row["data"]["id"] for row in sent) == [0, 0, 1, 1, 2, 2]
