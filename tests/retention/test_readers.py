"""Sinks and the gateway's consumers, before and after compaction."""

import json
import time
from dataclasses import replace

import pytest

from tailrace.gateway import ticks
from tailrace.gateway.cache import Cache
from tailrace.gateway.index import Index
from tailrace.gateway.wire import Code
from tailrace.journal.planner import Reload
from tailrace.journal.plans import Plans
from tailrace.journal.store import LocalStore
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError
from tailrace.model.spec import SinkSpec
from tailrace.model.style import Style
from tailrace.retention.claims import forget_ticks
from tests.gateway.support import OTHER, TOPIC, Feed, Gateway, ids, take
from tests.gateway.test_differential import history
from tests.memory import SCHEMA, TABLE, changes
from tests.pipeline.shaping.rig import Rig
from tests.pipeline.shaping.test_modes import update
from tests.pipeline.test_routes import BY_TENANT, MERGED, A, B, insert
from tests.retention.support import compact
from tests.sending import send_due


@pytest.fixture(autouse=True)
def prompt(monkeypatch):
    monkeypatch.setattr(LocalStore, "tick", 0.0001)  # the gateway looks for a new base every 50
    monkeypatch.setattr(ticks, "BUSY_SECONDS", 0.0)


def churn(rig, times, table=TABLE):
    for number in range(times):
        rig.log(changes(*update((1, "one", number), (1, "one", number + 1)), table=table))


def test_a_stopped_sink_loses_nothing_and_holds_no_other_back(tmp_path):
    rig = Rig(tmp_path)
    rig.start(TABLE)
    stopped_at, track = rig.plans.written()["main"], Track(rig.journal, "main")
    churn(rig, 10)
    rig.log(changes((Op.DELETE, 1, "one", 10), (Op.INSERT, 2, "two", 0)))
    assert (compact(rig.journal, "lake"), track.base()) == (["sink lake"], stopped_at)
    rig.write()
    assert rig.values() == [(2, "two", 0)] and not rig.plan.reload
    assert (compact(rig.journal, "lake"), track.base()) == ([], track.head())
    rig.plans.reloads.send(Reload("main", TABLE))
    rig.write(insert(TABLE, 3, "three", 0))
    assert rig.values("id") == [(2,), (3,)] and rig.verify(TABLE)[0].equal


def test_a_new_sink_starts_from_the_base(tmp_path):
    rig = Rig(tmp_path, routes=(BY_TENANT,))
    rig.log(*(events.Found(table, SCHEMA, True) for table in (A, B, TABLE)), insert(A, 1, "one", 0))
    rig.log(insert(TABLE, 1, "one", 0), changes((Op.DELETE, 1, "one", 0)))
    churn(rig, 3, A)
    compact(rig.journal)
    rig.write()
    rig.write(insert(TABLE, 2, "two", 0), insert(B, 2, "two", 0))
    assert (rig.rows(MERGED), rig.values("id")) == ([("a", 1, "one", 3), ("b", 2, "two", 0)], [(2,)])
    assert all(verdict.equal for verdict in rig.verify(A, B, TABLE))


def test_a_sink_that_was_removed_holds_nothing_and_is_told_when_it_returns(tmp_path):
    rig = Rig(tmp_path)
    rig.start(TABLE)
    compact(rig.journal)
    rig.plans.check_kept()  # it has missed nothing yet
    rig.log(changes((Op.DELETE, 1, "one", 0), (Op.INSERT, 2, "two", 0)))
    assert compact(rig.journal) == []
    with pytest.raises(ConfigError, match="tailrace reset lake"):
        rig.plans.check_kept()
    assert rig.plans.rewind()
    rig.write()
    assert rig.values("id") == [(2,)]


@pytest.mark.parametrize("from_start", [True, False])
def test_a_branch_is_compacted_and_keeps_its_history(tmp_path, from_start):
    rig = Rig(tmp_path)
    if from_start:
        rig.transform("t", mode="scd2")
    rig.start(TABLE, OTHER)
    compact(rig.journal, "lake")
    rig.transform("t", mode="scd2")
    for round in range(3):
        churn(rig, 1 - bool(round), OTHER)
        rig.write(
            changes(*update((1, "one", round), (1, "one", round + 1))), insert(OTHER, 2 + round, "x", 0)
        )
        assert compact(rig.journal, "lake") == []
        trunk, twig = (Track(journal, "main") for journal in (rig.journal, rig.plans.journal))
        assert (trunk.base(), twig.base()) == (trunk.head(), twig.head())
    rig.restart()
    for table in TABLE, OTHER:
        rig.plans.reloads.send(Reload("main", table))
    rig.write()
    assert rig.values("b", "_current") == [(0, False), (1, False), (2, False), (3, True)]
    assert rig.values("id", "b", table=OTHER) == [(1, 1), (2, 0), (3, 0), (4, 0)] and rig.verified()


def test_a_branch_that_begins_after_a_compaction_shapes_the_base(tmp_path):
    rig = Rig(tmp_path, mode="append", exclude=("other",))
    rig.log(events.Found(TABLE, SCHEMA, True), insert(TABLE, 1, "one", 0))
    churn(rig, 2)
    compact(rig.journal)
    rig.write(insert(TABLE, 2, "two", 0))
    assert rig.values("_op", "id", "b") == [("insert", 2, 0), ("read", 1, 2)] and rig.verified()


def test_a_sink_with_nothing_to_write_still_lets_go(tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.journal.planner._LINGERING_SECONDS", 0.0)
    monkeypatch.setattr("tailrace.pipeline.shaping.twig._QUIET_SECONDS", 0.0)
    rig = Rig(tmp_path, exclude=("other",))
    rig.start(TABLE, OTHER)
    churn(rig, 3, OTHER)
    rig.shape()
    rig.deliver()
    assert compact(rig.journal, "lake") == [] and Track(rig.journal, "main").listed("segments")[1:] == []


def test_a_new_sink_of_messages_gets_the_base_with_the_changes_own_ids(tmp_path):
    feed = Feed(tmp_path / "journal")
    feed.insert([1, 2, 3])
    feed.write(changes((Op.DELETE, 2, "x", 0), *update((1, "x", 0), (1, "y", 0))))
    compact(feed.journal)
    feed.insert([4])
    spec = SinkSpec("own", f"python:{__name__}:Keeper", options={"format": "flat"}, owner=feed.journal.id)
    send_due(feed.journal, spec)
    assert Keeper.seen == [("read", 4, 3), ("read", 8, 1), ("insert", 12, 4)]
    assert Plans(feed.journal, "own").written() == Track.heads(feed.journal)


class Keeper:
    seen = []  # noqa: RUF012

    def open(self, options):
        pass

    def write(self, transaction):
        self.seen += [(c.op, c.number, c.after["id"]) for c in transaction if len(c.messages) == 1]

    def flush(self):
        pass

    def close(self):
        pass


def test_a_group_holds_back_what_it_has_not_read_and_offsets_stay(tmp_path):
    feed = Feed(tmp_path)
    feed.insert([1, 2, 3])
    feed.write(changes(*update((1, "x", 0), (1, "y", 0))))
    with Gateway(feed.journal) as gateway, gateway.client() as client:
        before = client.read()
        client.commit("g", before[-1].offset + 1)
        feed.write(changes((Op.DELETE, 2, "x", 0)))
        assert compact(feed.journal) == ["the gateway's consumer group g"]
        assert feed.track.base() == feed.track.head() - 1
        with gateway.consumer("g", enable_auto_commit=False) as consumer:
            consumer.subscribe([TOPIC])
            (delete,) = take(consumer, 1)
            assert ids([delete]) == [2]
            consumer.commit(delete, asynchronous=False)
        assert compact(feed.journal) == []
        feed.insert([4])
        for _ in range(2):
            after = client.read(most=1)
    assert [(r.offset, json.loads(r.value)["id"]) for r in after] == [(4, 3), (6, 1), (12, 4)]
    assert {r.offset for r in after[:2]} < {r.offset for r in before}


def test_a_gateway_that_starts_on_a_base_serves_every_kind_of_topic(tmp_path):
    feed = Feed(tmp_path, tables=(TABLE, OTHER))
    feed.insert(range(10_000))
    feed.write(changes(*((Op.DELETE, id, "x", 0) for id in range(0, 10_000, 3))))
    feed.write(changes((Op.INSERT, 1, "x", 0), (Op.DELETE, 1, "x", 0), table=OTHER))
    compact(feed.journal)
    feed.insert([-1])
    style = replace(Style(), transaction_topic=True)
    with Gateway(feed.journal, "debezium", style=style) as gateway, gateway.client() as client:
        offsets = [record.offset for record in client.read()]
        assert offsets == [*(2 * id for id in range(10_000) if id % 3), client.offset().offset - 2]
        assert client.read(offset=9001)[0].offset == 9002 and client.offset(0).offset == 0
        assert (client.read("main.db.other"), len(client.read("main"))) == ([], 2)
        assert len(client.read("main.transaction")) == 2
        assert client.fetch(3 << 28, "main.transaction").error_code == Code.OFFSET_OUT_OF_RANGE


def test_a_differential_topic_begins_with_its_content_and_refuses_a_lost_place(tmp_path):
    feed, followed = Feed(tmp_path), []
    with Gateway(feed.journal, "differential") as gateway, gateway.client() as client:
        for images in [(Op.INSERT, 1, "x", 0), (Op.INSERT, 2, "x", 0)], [(Op.DELETE, 1, "x", 0)], None:
            if images is None:
                client.commit("g", followed[-1].offset + 1)
                feed.insert([3])
                assert compact(feed.journal) == ["the gateway's consumer group g"] and feed.track.base()
            else:
                feed.write(changes(*images))
            followed += client.read(offset=followed[-1].offset + 1 if followed else 0)
        client.commit("g", client.offset().offset)
        compact(feed.journal)
        feed.insert([4])
        followed += client.read(offset=followed[-1].offset + 1)
        afresh = client.read()
        assert client.fetch(followed[0].offset + 1).error_code == Code.OFFSET_OUT_OF_RANGE
    states = [{(id, "x", 0) for id in each} for each in ([1, 2], [2], [2, 3], [2, 3, 4])]
    assert (history(followed)[0], history(afresh)[0]) == (states, states[2:])


def test_ticks_go_behind_the_groups_and_a_frozen_gateway_takes_no_freed_one(tmp_path, monkeypatch):
    monkeypatch.setattr(ticks, "_WHOLE_EVERY", 2)
    feed, followed = Feed(tmp_path), []
    store = feed.journal.store
    frozen = ticks.Ticks(store, Cache(1 << 20))
    frozen.advance(Track.heads(feed.journal), print)

    def follow(ids):
        for id in ids:
            feed.insert([id])
            followed.extend(client.read(offset=followed[-1].offset + 1 if followed else 0))

    with Gateway(feed.journal, "differential") as gateway, gateway.client() as client:
        follow(range(4))
        client.commit("g", committed := followed[-1].offset + 1)
        follow(range(4, 8))
        before = store.names("serve/times")
        forget_ticks(feed.journal, time.time() - 3600)
        assert store.names("serve/times") == before
        forget_ticks(feed.journal, time.time() + 1)  # with no base, as in a partition that is quiet
        assert 4 < len(store.names("serve/times")) <= len(before) - 2
        follow([8])
        assert client.fetch(followed[0].offset + 1).error_code == Code.OFFSET_OUT_OF_RANGE
    with Gateway(feed.journal, "differential") as gateway, gateway.client() as client:
        resumed = [record for record in followed if record.offset < committed] + client.read(offset=committed)
        states = [{(id, "x", 0) for id in range(count)} for count in range(1, 10)]
        assert history(resumed)[0] == history(followed)[0] == states
        assert history(client.read())[0] in (states[1:], states[2:], states[3:])
        client.commit("g", client.offset().offset)
        compact(feed.journal)
        assert len(store.names("serve/times")) <= 3
    assert frozen._ledger.create(2, ticks.Tick(1))
    frozen.advance(Track.heads(feed.journal), print)
    assert frozen.last > len(before) and frozen[frozen.last].cut == Track.heads(feed.journal)


def test_the_gateway_keeps_a_base_of_very_many_tables_beside_what_it_encodes(tmp_path, monkeypatch):
    monkeypatch.setattr("tailrace.gateway.limits.CACHE_BYTES", 20_000)
    feed = Feed(tmp_path, tables=[replace(TABLE, name=f"t{number}") for number in range(30)])
    compact(feed.journal)
    index = Index(feed.track, cache := Cache(20_000))
    index.advance(feed.track.head(), id)
    base = index.segment(index.base)
    cache.put("other", ticks.Tick())
    assert index.segment(index.base) is base and len(base.pieces) == 30
