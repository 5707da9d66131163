"""What compaction makes of a track, and what it leaves for capture."""

import json
import random
from datetime import UTC, datetime
from itertools import pairwise

import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal import Journal, fill, moments
from tailrace.journal.board import States
from tailrace.journal.points import Pacer, Point, spans
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import Compacted, Fenced
from tailrace.model.spec import Rule
from tailrace.model.style import Style
from tailrace.observe.tail import Tail
from tailrace.retention import bases, compactor, folding, survivors
from tests.gateway.support import OTHER, Feed
from tests.harness import InProcess
from tests.memory import ABSENT, KEYLESS, SCHEMA, TABLE, Memory, changes, rows, step, transaction
from tests.retention.support import compact, content, stored
from tests.seeds import seeds
from tests.streams import records


def numbered(track, format="flat"):
    """By id, the number of each row's last message."""
    messages = [(r["number"], json.loads(r["value"])) for r in records(track, Style(format)) if r["value"]]
    rows = ((number, each.get("after") or each.get("data") or each) for number, each in messages)
    return {row["id"]: number for number, row in rows if number is not None and "id" in row}


@pytest.mark.parametrize("seed", seeds(2, 12))
@pytest.mark.parametrize("schema", [SCHEMA, KEYLESS], ids=["keyed", "keyless"])
def test_a_table_keeps_its_rows_and_each_row_its_number(tmp_path, monkeypatch, schema, seed):
    if seed % 2:  # as if it were large
        monkeypatch.setattr(survivors, "MOST_IMAGES", 20)
        monkeypatch.setattr(folding, "_SMALL_BYTES", 0)
        monkeypatch.setattr(fill.parts, "__defaults__", (500,))
    chance, source = random.Random(seed), Memory(schema, sparse=bool(schema.key))
    feed, whole = (Feed(tmp_path / name, tables=()) for name in ("compacted", "whole"))
    source.log.append(events.Found(TABLE, schema, True))
    for _ in range(5):
        for _ in range(chance.choice([1, 10, 40])):
            source.truncate() if chance.random() < 0.01 else source.change_at_random(chance)
        for each in feed, whole:
            each.write(*source.log[:3])
            each.write(*source.log[3:])
        source.log.clear()
        compact(feed.journal)
        assert feed.track.base() == feed.track.head()
        assert content(feed.track) == sorted(source.rows, key=repr)
        if schema.key:
            live = {row[0] for row in source.rows}
            expected = {id: number for id, number in numbered(whole.track, "debezium").items() if id in live}
            assert all(numbered(feed.track, format) == expected for format in ("debezium", "flat", "maxwell"))


def test_only_the_base_and_the_last_folded_segment_stay(feed):
    feed.snapshot([1, 2], OTHER)
    for number in range(5):
        feed.write(
            changes((Op.DELETE, 1, "x", 0), (Op.INSERT, 1, "x", 0)),
            changes((Op.INSERT, 5 + number, "x", 0), table=OTHER),
        )
        compact(feed.journal)
    kinds = sorted(name.split("/")[0] for name in stored(feed.journal) if not name.startswith("successions"))
    assert kinds == ["bases"] * 3 + ["checkpoints", "floor", "segments"]
    assert len(list((feed.journal.store.root / feed.track.path("bases")).iterdir())) == 1


def test_a_table_that_has_not_changed_is_not_written_again(feed, monkeypatch):
    monkeypatch.setattr(folding, "_SMALL_BYTES", 0)
    feed.snapshot([1, 2], OTHER)
    compact(feed.journal)
    feed.insert([3], OTHER)
    compact(feed.journal)
    assert "files/a/other.arrows" in stored(feed.journal)
    assert [row[0] for row in content(feed.track, OTHER)] == [1, 2, 3]


def test_history_stays_for_its_time_and_older_times_are_refused(feed):
    feed.insert([1])
    then = datetime.now(UTC)
    feed.insert([2])
    compact(feed.journal, history=3600)
    assert feed.track.base() == 0
    compact(feed.journal)
    with pytest.raises(Compacted, match="no longer reaches back"):
        moments.at_time(feed.track, TABLE, then)
    assert moments.at_time(feed.track, TABLE, datetime.now(UTC)).point == Point(feed.track.head())
    with pytest.raises(Compacted, match="Segment 3 of main is no longer in the journal"):
        list(feed.track.footers(2, feed.track.head()))


def test_a_query_reads_a_base_in_parts_and_never_goes_on_in_another(feed):
    feed.insert(range(6))
    feed.write(changes((Op.DELETE, 1, "x", 0), (Op.DELETE, 4, "x", 0)))
    compact(feed.journal)
    feed.insert([9])
    pacer, points, end = Pacer(feed.track, TABLE, 3, float("inf")), [Point()], Point(feed.track.head())
    while points[-1] < end:
        points.append(pacer.after(points[-1], end))
    batches = [list(spans(feed.track, TABLE, *pair)) for pair in pairwise(points)]
    numbers = [[n for s in batch for n in feed.track.numbers(s.piece)[s.start : s.stop]] for batch in batches]
    assert numbers == [[0, 4, 6], [10, 16]]
    compact(feed.journal)
    with pytest.raises(Compacted):
        list(spans(feed.track, TABLE, points[1], end))


def test_a_tail_from_the_start_begins_with_the_content(feed):
    feed.insert([1, 2])
    feed.write(changes((Op.DELETE, 1, "x", 0)))
    compact(feed.journal)
    for format in "flat", "differential":
        values = [
            v
            for m in Tail(feed.journal, Style(format), bool, True).new()
            for v in m.records["value"].to_pylist()
        ]
        assert [b'"id":2' in value for value in values if b'"id"' in value] == [True]


def test_values_are_filled_from_the_base(feed):
    feed.insert([1], text="kept")
    feed.write(changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 1, ABSENT, 1)))
    assert content(feed.track) == [(1, "kept", 1)]  # so that this process knows the old pieces
    compact(feed.journal)
    feed.write(changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 2, ABSENT, 2)))
    assert content(feed.track) == [(2, "kept", 2)]


def test_an_open_transaction_holds_it_back_and_a_committed_one_keeps_its_fragments(feed):
    feed.write(events.Fragment("big", [rows((Op.INSERT, 1, "x", 0))]))
    fragment = feed.track.head()
    feed.insert([2])
    assert compact(feed.journal) == ["an open transaction in main"] and feed.track.base() < fragment
    feed.write(events.Committed("big", transaction()))
    assert bases.advance(InProcess(), feed.track, fragment + 1, lambda: True) and bases.finish(feed.track, 0)
    assert [row[0] for row in content(feed.track)] == [1, 2]
    compact(feed.journal)
    assert feed.track.listed("segments") == [feed.track.head()]


def test_a_pause_holds_it_back_and_what_it_deferred_outlasts_it(feed):
    feed._scribe.write(step(), pauses=[Rule("t", True)])
    feed.insert([1])
    deferred = feed.track.head()
    feed.write()
    assert compact(feed.journal) == ["db.t, which is paused"]
    feed._scribe.write(step(), pauses=[])
    assert bases.advance(InProcess(), feed.track, deferred + 1, lambda: True) and bases.finish(feed.track, 0)
    assert content(feed.track) == [(1, "x", 0)]


def test_a_frozen_writer_cannot_use_a_freed_name_and_a_frozen_watcher_catches_up(feed):
    states, successor = States(feed.journal), Scribe(feed.track)
    for number in range(3):
        successor.write(step(changes((Op.INSERT, number, "x", 0))))
    compact(feed.journal)
    with pytest.raises(Fenced):
        feed.insert([7])
    states._heads._heads = Track.heads(feed.journal)
    assert states.refresh() == {"main"} and states.of["main"] == feed.track.state()
    assert len(content(feed.track)) == 3


def test_of_two_rivals_one_wins_and_a_crash_is_finished_by_the_next(feed, monkeypatch):
    feed.insert([1])
    feed.insert([2])
    head = feed.track.head()

    def rival():
        with monkeypatch.context() as dying, pytest.raises(ZeroDivisionError):
            dying.setattr(bases, "_raise_floor", lambda *_: 1 / 0)
            bases.advance(InProcess(), feed.track, head - 1, lambda: True)
        return True

    assert not bases.advance(InProcess(), feed.track, head, rival)
    assert feed.track.base() == 0 and not bases.finish(feed.track, 60)
    assert feed.track.base() == head - 1 and feed.track.listed("segments")[0] == 1
    assert bases.finish(feed.track, 0) and len(content(feed.track)) == 2


def test_the_size_stays_bounded_under_endless_updates(feed, monkeypatch):
    monkeypatch.setattr(compactor, "LEAST_BYTES", 0)
    monkeypatch.setattr(compactor, "_OVERDUE_SECONDS", 3600.0)
    chance, sizes, seen = random.Random(1), [], set()
    texts = {id: chance.randbytes(200).hex() for id in range(2000)}
    feed.write(changes(*((Op.INSERT, id, text, 0) for id, text in texts.items())))
    for _ in range(60):
        ids = chance.sample(range(2000), 200)
        feed.write(changes(*((op, id, texts[id], 0) for id in ids for op in (Op.BEFORE, Op.AFTER))))
        compact(feed.journal)
        sizes.append(feed.journal.store.size())
        seen.add(feed.track.base())
    assert max(sizes[10:]) < 2 * 2000 * 400 and 5 < len(seen) < 30
    assert len(content(feed.track)) == 2000


def test_it_works_on_an_object_store(s3):
    feed = Feed(f"{s3}/journal")
    for number in range(4):
        feed.insert([number % 2], text=str(number))
        compact(feed.journal)
    track = Track(Journal.open(feed.journal.store.root), "main")
    assert track.listed("segments") == [track.head()] and feed.journal.store.size() > 0
    assert content(track) == [(0, "2", 0), (1, "3", 0)]
