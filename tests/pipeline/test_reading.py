"""The data source's readers, called as Spark calls them, but with no JVM."""

import json
import pickle
import random
import time
from collections import Counter
from dataclasses import replace
from datetime import UTC, datetime
from itertools import pairwise
from types import SimpleNamespace

import pytest

from pyspark_tailrace import DefaultSource
from tailrace.journal import content, moments, points
from tailrace.journal.board import TASKS
from tailrace.journal.lease import Lease, Report
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError, TailraceError, Unavailable
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import Rule
from tests.journal.history import History, at, commits, inserts, stamps
from tests.memory import ABSENT, KEYLESS, SCHEMA, TABLE, Memory, rows
from tests.seeds import seeds

OTHER = TableId("db", "other")


@pytest.fixture
def history(track):
    return History(track)


def source(track, **options):
    return DefaultSource({"journal": str(track.journal.store.root), "table": "db.t"} | options)


def read(reader, partitions):
    reader = pickle.loads(pickle.dumps(reader))
    return [row for each in partitions for batch in reader.read(each) for row in batch.to_pylist()]


def table_at(track, seconds=None, **options):
    made = source(track, asOf="latest" if seconds is None else at(seconds).isoformat(), **options)
    reader = made.reader(made.schema())
    return Counter(tuple(row.values()) for row in read(reader, reader.partitions()))


def ids_at(track, seconds=None, **options):
    return sorted(row[0] for row in table_at(track, seconds, **options).elements())


class Query:
    """`offset` is the last in its checkpoint."""

    def __init__(self, track, offset=None, **options):
        made = source(track, **{name: str(value) for name, value in options.items()})
        self.reader, self.offset = made.streamReader(made.schema()), json.loads(json.dumps(offset))
        if offset:
            self.reader.partitions(offset, offset)

    def batch(self):
        end = self.reader.latestOffset()
        start, self.offset = self.offset or self.reader.initialOffset(), end
        return read(self.reader, self.reader.partitions(start, end))

    def drain(self):
        return list(iter(self.batch, []))


def ids(batches):
    return [[(row["after"] or row["before"] or {"id": None})["id"] for row in batch] for batch in batches]


def test_limits_split_snapshots_and_repairs_but_no_transaction_or_update(track, history):
    def update(id):
        return [(Op.BEFORE, id, "x", 0), (Op.AFTER, id, "y", 0)]

    history.snapshot(2, [(i, "x", 0) for i in range(5)], [(i, "x", 0) for i in range(5, 7)])
    history.write(
        9,
        commits((3, {TABLE: update(0)}), (4, {TABLE: update(1)}), (5, {TABLE: inserts(10, 11)})),
        events.Fragment("big", [rows(*inserts(20, 21))]),
        events.Fragment("big", [rows(*inserts(22, 23), order=2)]),
        events.Committed("big", stamps(6)),
        commits((7, {TABLE: inserts(30, 31)}), (8, {TABLE: inserts(32)})),
        events.Truncated(TABLE, stamps(8)),
    )
    history.write(10, events.Unreadable(TABLE, "it was rewritten"))
    history.resume(11, [image for id in range(40, 44) for image in update(id)])
    assert ids(Query(track, maxRowsPerTrigger=3).drain()) == [
        [0, 1, 2],
        [3, 4, 5],
        [6, 0, 1],
        [10, 11],
        [20, 21, 22, 23],
        [30, 31],
        [32, None, 40],
        [41, 42, 43],
    ]


def test_a_limit_of_bytes(track, history):
    history.snapshot(2, [(i, "x" * 1000, 0) for i in range(25)])
    assert [len(batch) for batch in Query(track, maxBytesPerTrigger="11k").drain()] == [10, 10, 5]
    assert len(Query(track, maxBytesPerTrigger=1).drain()) == 25


def random_history(history, chance, schema):
    """Gives the table's rows after each second."""
    table, states = Memory(schema, sparse=bool(schema.key)), {}
    table.rows = [(i, "x", 0) for i in range(10)] * (1 if schema.key else 2)
    history.snapshot(2, table.rows[:4], table.rows[4:], schema=schema)
    history.write(2, events.Found(OTHER, schema, empty=True))
    states[2], happened, pending = Counter(table.rows), [], []
    for second in range(3, 60):
        table.log.clear()
        for _ in range(chance.randrange(5)):
            table.change_at_random(chance)
        if not schema.key and table.rows and chance.random() < 0.5:
            table.change(None, chance.choice(table.rows))
        images = [image for change in table.log for image in images_of(change.rows[0].batch)]
        pending.append((second, {TABLE: images} if images else {OTHER: inserts(second)}))
        truncates = chance.random() < 0.03
        if truncates or chance.random() < 0.5 or second == 59:
            happened, pending = [*happened, commits(*pending, schema=schema)], []
            if truncates:
                table.rows.clear()
                happened.append(events.Truncated(TABLE, stamps(second)))
            if chance.random() < 0.6 or second == 59:
                history.write(second + 0.5, *happened)
                happened = []
        states[second] = Counter(table.rows)
    return states


def images_of(batch):
    for op, _, _, mask, *values in (row.values() for row in batch.to_pylist()):
        yield op, *(ABSENT if mask and mask[0] >> i & 1 else value for i, value in enumerate(values))


@pytest.mark.parametrize("schema", [SCHEMA, KEYLESS], ids=["keyed", "keyless"])
@pytest.mark.parametrize("seed", seeds(1, 15))
def test_random_histories(track, history, monkeypatch, schema, seed):
    chance = random.Random(seed)
    states, everything = random_history(history, chance, schema), Query(track).batch()
    for second in chance.sample(sorted(states), 10):
        monkeypatch.setattr(content, "PART_BYTES", chance.choice([300, 1000, 1 << 20]))
        assert table_at(track, second) == states[second]
        time = at(second).isoformat()
        halves = Query(track, endingAt=time, maxRowsPerTrigger=30), Query(track, startingAt=time)
        before, after = ([row for batch in query.drain() for row in batch] for query in halves)
        assert before + after == everything
        assert after == [row for row in everything if row["commit_time"] and row["commit_time"] > at(second)]
    assert table_at(track) == states[59]

    query, batches = Query(track, maxRowsPerTrigger=(limit := 3)), []
    while batch := query.batch():
        assert len(batch) <= limit or (
            len({row["transaction"] for row in batch}) == 1 and batch[0]["transaction"]
        )
        batches.append(batch)
        if chance.random() < 0.4:
            query = Query(track, query.offset, maxRowsPerTrigger=(limit := chance.randrange(1, 9)))
    assert [row for batch in batches for row in batch] == everything
    assert all(
        a[-1]["transaction"] != b[0]["transaction"] for a, b in pairwise(batches) if b[0]["transaction"]
    )


def test_the_latest_start_survives_a_failed_first_batch_and_the_latest_end_stays(track, history):
    history.snapshot(2, [(1, "x", 0)])
    query = Query(track, startingAt="latest")
    assert query.batch() == []
    history.write(3, commits((3, {TABLE: inserts(2, 3)}), (4, {TABLE: inserts(4)})))
    again = Query(track, query.offset, startingAt="latest", endingAt="latest", maxRowsPerTrigger=1)
    assert again.reader.initialOffset() == query.offset
    assert ids([again.batch()]) == [[2, 3]]
    history.write(5, commits((5, {TABLE: inserts(5)})))
    assert ids(again.drain()) == [[4]]


def test_other_tables_make_no_batches(track, history, monkeypatch):
    history.snapshot(2, [(1, "x", 0)])
    query = Query(track)
    query.drain()
    history.snapshot(4, [(1, "x", 0)], table=OTHER)
    monkeypatch.setattr(points, "time", SimpleNamespace(time=at(5).timestamp))
    assert query.reader.latestOffset() == query.offset


def test_checkpoints_old_and_wrong(track, history):
    history.snapshot(2, [(1, "x", 0)])
    old = {"journal": track.journal.id, "segment": track.head()}
    history.write(3, commits((3, {TABLE: inserts(2)}), (4, {TABLE: inserts(3)})))
    assert ids(Query(track, old, maxRowsPerTrigger=1).drain()) == [[2], [3]]
    wrong = {"another journal": {"journal": "0"}, "db.u": {"table": "main:db.u"}, "ahead": {"segment": 99}}
    for words, fields in wrong.items():
        with pytest.raises(ConfigError, match=words):
            Query(track, old | fields)
    wrapped = Query(track, maxRowsPerTrigger=1).reader
    wrapped.latestOffset()
    with pytest.raises(ConfigError, match="triggerAvailableNowWrapper"):
        wrapped.partitions(*[old | {"segment": track.head()}] * 2)


def test_all_tables_stop_at_one_transaction_when_commit_times_are_out_of_order(track, history):
    history.write(1, *(events.Found(table, SCHEMA, empty=True) for table in (TABLE, OTHER)))
    both = [{TABLE: inserts(n), OTHER: inserts(n)} for n in (1, 3)]
    history.write(9, commits((2, both[0]), (6, {TABLE: inserts(2)}), (4, both[1])))
    assert (ids_at(track, 5), ids_at(track, 5, table="other")) == ([1], [1])
    assert (ids_at(track, 6), ids_at(track, 6, table="other")) == ([1, 2, 3], [1, 3])


def test_a_past_time_has_the_columns_of_that_time_though_capture_was_late(track, history):
    id, a, _ = SCHEMA.columns
    new = Schema.of([id, replace(a, name="z"), Column("c", "int32", "int")], ["id"], SCHEMA)
    history.snapshot(2, [(1, "x", 7)])
    history.write(
        500,
        commits((10, {TABLE: inserts(2)})),
        events.Altered(TABLE, new),
        commits((20, {TABLE: inserts(3)}), schema=new),
    )
    assert table_at(track, 15) == Counter([(1, "x", 7), (2, "x", 0)])
    assert table_at(track, 20) == Counter([(1, "x", None), (2, "x", None), (3, "x", 0)])
    names = [source(track, asOf=at(n).isoformat()).schema().names for n in (15, 20)]
    assert names == [["id", "a", "b"], ["id", "z", "c"]]


def test_times_without_content(track, history):
    def refused(seconds, words):
        with pytest.raises(TailraceError, match=f"db.t has no content.*{words}"):
            table_at(track, seconds)

    history.write(10, events.Found(TABLE, SCHEMA))
    refused(None, "before its first snapshot")
    history.resume(20, [(Op.READ, 1, "x", 0)])
    history.write(30, events.Unreadable(TABLE, "it was rewritten"))
    refused(None, "held, as it was rewritten")
    history.resume(40, inserts(2))
    history.write(50, pauses=[Rule("db.t", True)])
    assert ids_at(track) == [1, 2]
    history.write(68, commits((60, {TABLE: inserts(3)}), (68, {TABLE: inserts(4)})))
    refused(None, "paused")
    history.write(70, pauses=[])
    history.write(80, events.Gone(TABLE, "it was dropped"))
    for seconds, words in (-5, "before"), (15, "before"), (35, "held"), (65, "paused"), (None, "dropped"):
        refused(seconds, words)
    assert [ids_at(track, seconds) for seconds in (25, 55, 75)] == [[1], [1, 2], [1, 2, 3, 4]]


def test_a_time_that_capture_has_not_reached_is_not_read(track, history, monkeypatch):
    history.snapshot(2, [(1, "x", 0)])
    monkeypatch.setattr(moments, "PATIENCE", 0.0)
    lease = Lease(track.journal.store, "one", folder=TASKS)
    lease.reports = {track.name: Report(lag=time.time() - at(100).timestamp())}
    assert lease.acquire()
    with lease:
        assert ids_at(track, 50) == [1]
        with pytest.raises(Unavailable, match="has not reached"):
            ids_at(track, 5000)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"maxOffsetsPerTrigger": "1"}, "no option 'maxOffsetsPerTrigger'. Did you mean 'max"),
        ({"maxRowsPerTrigger": "0"}, "above 0"),
        ({"maxRowsPerTrigger": "1k"}, "cannot be '1k'"),
        ({"maxBytesPerTrigger": "lots"}, "such as 64m"),
        ({"startingAt": "yesterday"}, "Write earliest, latest, or a time"),
        ({"asOf": "2025-03-01 00:00"}, "no time zone"),
        ({"asOf": datetime.max.replace(tzinfo=UTC).isoformat()}, "in the future"),
        ({"asOf": "latest", "endingAt": "latest"}, "endingAt is for spark.readStream"),
        ({"asOf": "latest"}, "asOf is for spark.read"),
        ({"startingAt": str(at(2)), "endingAt": str(at(1))}, "before startingAt"),
        ({"table": ""}, "No table is named"),
    ],
)
def test_bad_options(track, history, options, words):
    history.snapshot(2, [(1, "x", 0)])
    with pytest.raises(ConfigError, match=words):
        Query(track, **options)
