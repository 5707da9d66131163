import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal.planner import Plan, Reload
from tailrace.journal.plans import Plans
from tailrace.model.changes import Op
from tailrace.model.events import Found
from tests.memory import SCHEMA, TABLE, changes, step


@pytest.fixture
def scribe(track):
    scribe = Scribe(track)
    scribe.write(step(Found(TABLE, SCHEMA, empty=True)))
    return scribe


def test_a_plan_is_replayed_unchanged_until_it_is_done(track, scribe):
    first = Plans(track.journal, "s").due()
    scribe.write(step(changes((Op.INSERT, 1, "a", 0))))
    rival = Plans(track.journal, "s")
    assert rival.due() == first == Plan(1, {}, {"main": 2})
    rival.finish(1)
    assert not rival.has_written({"main": 3})
    assert rival.due() == Plan(2, {"main": 2}, {"main": 3})


def test_segments_without_changes_make_no_plan(track, scribe):
    plans = Plans(track.journal, "s")
    plans.finish(plans.due().number)
    scribe.write(step(at=5))
    assert plans.due().number == 1
    assert plans.has_written({"main": 3})


def test_a_reload_is_owed_until_its_plan_is_done(track, scribe):
    plans = Plans(track.journal, "s")
    plans.finish(plans.due().number)
    plans.reloads.send(Reload("main", TABLE))
    assert not plans.has_written({})
    assert plans.due().reload == (Reload("main", TABLE),)
    assert not plans.has_written({})
    plans.finish(2)
    assert plans.has_written({"main": 2})


def test_a_frozen_planner_does_not_revive_an_old_number(track, scribe, monkeypatch):
    frozen, rival = Plans(track.journal, "s"), Plans(track.journal, "s")
    extend = frozen._planner._extend

    def overtaken(*arguments):
        for i in range(72):
            scribe.write(step(changes((Op.INSERT, i, "a", 0))))
            rival.finish(rival.due().number)
        assert rival.get(1) is None
        return extend(*arguments)

    monkeypatch.setattr(frozen._planner, "_extend", overtaken)
    assert frozen.due().number == 72
