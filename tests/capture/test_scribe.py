import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Request, Resume
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import TableId
from tests.memory import SCHEMA, TABLE, changes, rows, step, transaction

OTHER = TableId("db", "other")


@pytest.fixture
def scribe(track):
    scribe = Scribe(track)
    scribe.write(step(events.Found(TABLE, SCHEMA, empty=True), events.Found(OTHER, SCHEMA, empty=True)))
    return scribe


def insert(key, **where):
    return changes((Op.INSERT, key, "a", 0), **where)


def fragment(name, *keys, order=0):
    return events.Fragment(name, [rows(*((Op.INSERT, key, "a", 0) for key in keys), order=order)])


def delivered(track, table=TABLE):
    """Each delivered key, with its change's number."""
    return [
        (piece.number + 2 * i, key)
        for piece in track.delivered(0, track.head())[table]
        for i, key in enumerate(track.images(piece)["1"].to_pylist())
    ]


def test_fragments_get_their_numbers_when_they_commit(track, scribe):
    scribe.write(step(fragment("big", 1, 2)))
    scribe.write(step(insert(3), fragment("big", 4, order=2)))
    assert delivered(track) == [(0, 3)]
    scribe.write(step(events.Committed("big", transaction())))
    assert delivered(track) == [(0, 3), (2, 1), (4, 2), (6, 4)]


def test_a_rollback_to_a_savepoint_cuts_through_fragments(track, scribe):
    scribe.write(step(fragment("big", 1, 2)))
    scribe.write(step(fragment("big", 3, order=2), events.Aborted("big", 1), fragment("big", 5, 6, order=3)))
    scribe.write(
        step(fragment("big", 7, 8, order=5), events.Aborted("big", 6), events.Committed("big", transaction()))
    )
    assert delivered(track) == [(0, 1), (2, 5), (4, 6), (6, 7)]


def test_a_takeover_aborts_open_fragments_but_not_prepared_ones(track, scribe):
    scribe.write(step(fragment("open", 1), fragment("yes", 2), events.Prepared("yes")))
    scribe.write(step(fragment("no", 3), events.Prepared("no")))
    successor = Scribe(track)
    assert successor.bookmark().prepared == {"yes", "no"}
    outcomes = (
        events.Committed("open", transaction()),
        events.Committed("yes", transaction()),
        events.Aborted("no"),
    )
    successor.write(step(fragment("open", 1), *outcomes))
    assert delivered(track) == [(0, 1), (2, 2)]
    assert Scribe(track).bookmark().prepared == set()


def test_a_held_table_waits_while_others_flow(track, scribe):
    scribe.write(step(insert(1), events.Unreadable(TABLE, "why"), insert(2), insert(2, table=OTHER)))
    assert (delivered(track), delivered(track, OTHER)) == ([(0, 1)], [(0, 2)])
    state = track.state().tables[TABLE]
    assert (state.status, state.cause) == ("repair", "why")
    through = track.head()
    scribe.write(step(insert(3)))
    resume = Resume(TABLE, state.epoch, through, through, (Group((Piece(TABLE, SCHEMA.id),)),))
    scribe.write(step(insert(4)), [Request(resume=(resume,))] * 2)
    assert delivered(track) == [(0, 1), (2, 3), (4, 4)]


def test_a_resume_is_refused_if_the_table_was_disturbed_since(track, scribe):
    scribe.write(step(events.Unreadable(TABLE, "once")))
    resume = Resume(TABLE, track.state().tables[TABLE].epoch, track.head(), track.head(), ())
    scribe.write(step(events.Unreadable(TABLE, "twice")), [Request(resume=(resume,))])
    assert track.state().tables[TABLE].held


def test_confirmed_doubts_deliver_each_change_once(track, scribe):
    doubt, confirm = events.Doubted(TABLE, "DDL"), events.Confirmed(TABLE)
    scribe.write(step(doubt, insert(1), confirm, doubt, insert(2)))
    successor = Scribe(track)
    assert successor.bookmark().doubted == {TABLE}
    successor.write(step(doubt, insert(3), confirm, insert(4)))
    assert delivered(track) == [(0, 1), (2, 2), (4, 3), (6, 4)]


def test_confirming_does_not_free_a_table_that_needs_repair(track, scribe):
    scribe.write(
        step(
            events.Doubted(TABLE, "DDL"), insert(1), events.Unreadable(TABLE, "why"), events.Confirmed(TABLE)
        )
    )
    assert delivered(track) == []


def test_a_table_made_again_starts_empty(track, scribe):
    scribe.write(step(insert(1), events.Gone(TABLE, "dropped")))
    assert scribe.bookmark().former == {TABLE: SCHEMA}
    scribe.write(step(events.Found(TABLE, SCHEMA, empty=True)))
    assert track.delivered(0, track.head())[TABLE][-1].truncate


@pytest.mark.parametrize(("snapshots", "status"), [(True, "snapshot"), (False, "live")])
def test_a_found_table_waits_only_if_snapshots_are_wanted(track, snapshots, status):
    Scribe(track, snapshots=snapshots).write(step(events.Found(TABLE, SCHEMA)))
    assert track.state().tables[TABLE].status == status
