import itertools
import random

import pyarrow as pa
import pyarrow.compute as pc
import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal import fill, history
from tailrace.journal.requests import Request, Resume, inbox
from tailrace.journal.track import Track
from tailrace.model.changes import Op, as_rows
from tailrace.model.events import Altered, Found, Truncated, Unreadable
from tailrace.model.schema import Column, Schema, TableId
from tests.harness import tuples
from tests.memory import ABSENT, SCHEMA, TABLE, Memory, changes, step, transaction

TOP = pa.scalar(62, pa.uint64())


def completed(track, pieces, old=True):
    return [
        row
        for schema, batch in fill.complete(track, pieces, old=old)
        for row in tuples(as_rows(batch, schema))
    ]


@pytest.mark.parametrize("seed", range(8))
def test_filled_images_equal_those_of_a_full_log(track, monkeypatch, seed):
    monkeypatch.setattr(fill, "_BEFORE_INDEXING", 1 + seed % 3 * 8)
    if seed % 2:  # so that many keys have one hash
        monkeypatch.setattr(
            history, "digests", lambda keys, real=history.digests: pc.shift_left(real(keys), TOP)
        )
    sparse, full = Memory(sparse=True), Memory()
    for source in (sparse, full):
        chance = random.Random(seed)
        for _ in range(150):
            source.change_at_random(chance)
    scribe = Scribe(track)
    scribe.write(step(Found(TABLE, SCHEMA, empty=True), *sparse.log))
    pieces = [piece for piece in track.delivered(0, 2)[TABLE] if piece.rows]
    cuts = [0, *sorted(chance.sample(range(1, len(pieces)), 12)), None]
    filled = [row for a, b in itertools.pairwise(cuts) for row in completed(track, pieces[a:b])]
    assert filled == [row for event in full.log for row in tuples(as_rows(event.rows[0].batch, SCHEMA))]
    assert inbox(track).pending() == {}


def test_an_old_row_is_found_without_reading_the_pieces_since(track, monkeypatch):
    scribe = Scribe(track)
    scribe.write(
        step(Found(TABLE, SCHEMA, empty=True), *(changes((Op.INSERT, i, "a", i)) for i in range(100)))
    )
    scribe.write(step(*(changes((Op.DELETE, key, ABSENT, ABSENT)) for key in (0, 1))))
    first, second = track.delivered(2, 3)[TABLE]
    assert completed(track, [first]) == [(0, "a", 0)]
    searched = []
    monkeypatch.setattr(Track, "images", lambda *at, real=Track.images: searched.append(at[1]) or real(*at))
    assert completed(track, [second]) == [(1, "a", 1)]
    assert len(set(searched)) < 20  # its own, and those that the index did not have yet


def test_a_column_added_since_the_rows_last_image_is_null(track):
    wider = Schema.of([*SCHEMA.columns, Column("c", "string", "text")], ["id"], SCHEMA)
    update = changes((Op.BEFORE, 1, ABSENT, ABSENT, ABSENT), (Op.AFTER, 1, ABSENT, 6, ABSENT), schema=wider)
    Scribe(track).write(
        step(Found(TABLE, SCHEMA, True), changes((Op.INSERT, 1, "big", 5)), Altered(TABLE, wider), update)
    )
    assert completed(track, track.delivered(0, 2)[TABLE][-1:]) == [(1, "big", 5, None), (1, "big", 6, None)]
    assert inbox(track).pending() == {}


def test_a_value_that_the_journal_never_saw_calls_for_a_repair(track):
    update = changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 1, ABSENT, 6))
    Scribe(track, snapshots=False).write(step(Found(TABLE, SCHEMA), update))
    assert completed(track, track.delivered(0, 2)[TABLE], old=False)[-1] == (1, None, 6)
    assert [request.repair for request in inbox(track).pending().values()] == [(TABLE,)]


def test_a_gap_that_a_truncate_or_a_repair_has_closed_asks_for_nothing(track):
    scribe, gap = Scribe(track), changes((Op.BEFORE, 1, ABSENT, ABSENT), (Op.AFTER, 1, ABSENT, 1))
    scribe.write(step(Found(TABLE, SCHEMA, empty=True), gap, Truncated(TABLE, transaction()), gap))
    scribe.write(step(Unreadable(TABLE, "a test")))
    _, before, _, after = track.delivered(0, track.head())[TABLE]
    completed(track, [before])
    scribe.write(step(), [Request(resume=(Resume(TABLE, scribe.state.tables[TABLE].epoch, 3, 3, ()),))])
    completed(track, [after])
    assert inbox(track).pending() == {}


def test_many_tables_histories_cost_a_few_readings_of_the_footers(track, monkeypatch):
    scribe, tables, read = Scribe(track), [TableId("db", f"t{number}") for number in range(30)], []
    scribe.write(step(*(Found(table, SCHEMA, empty=True) for table in tables)))
    for image in (Op.INSERT, 1, "a", 0), (Op.DELETE, 1, ABSENT, ABSENT):
        scribe.write(step(*(changes(image, table=table) for table in tables)))
    last = track.delivered(3, 4)
    monkeypatch.setattr(Track, "_footer", lambda *at, real=Track._footer: read.append(at) or real(*at))
    assert [completed(track, last[table]) for table in tables] == [[(1, "a", 0)]] * 30
    assert len(read) <= 4 * track.head()
