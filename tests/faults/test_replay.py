"""The campaign's checks can fail."""

import subprocess
import sys

import pytest

from tests.faults import Broken
from tests.faults.replay import Replay


def account(balance, id=1):
    return {"id": id, "owner": "ada", "balance": balance}


STORY = [
    ("accounts", "c", None, account("1")),
    ("accounts", "u", account("1"), account("2")),
    ("accounts", "u", account("2"), account("3")),
    ("accounts", "d", account("3"), None),
    ("accounts", "c", None, account("4")),
]


def replayed(changes):
    replay = Replay()
    for change in changes:
        replay.apply(*change)
    return replay


def test_a_whole_story_leaves_its_last_row():
    replay = replayed(STORY)
    assert (dict(replay.rows["accounts"]), replay.total("accounts")) == ({(1, "ada", 4): 1}, [4])


@pytest.mark.parametrize("at", range(len(STORY) - 1))
@pytest.mark.parametrize("fault", ["lost", "repeated", "swapped"])
def test_any_change_that_is_lost_repeated_or_out_of_order_is_noticed(fault, at):
    this, following = STORY[at : at + 2]
    instead = {"lost": [following], "repeated": [this, this, following], "swapped": [following, this]}
    with pytest.raises(Broken):
        replayed([*STORY[:at], *instead[fault], *STORY[at + 2 :]])


def test_a_message_may_come_again_only_as_it_was():
    replay = Replay()
    assert [replay.is_new("accounts", number, "a") for number in (0, 4, 0)] == [True, True, False]
    for number, value in (4, "b"), (2, "a"):
        with pytest.raises(Broken):
            replay.is_new("accounts", number, value)


@pytest.mark.campaign
@pytest.mark.timeout(1500)
@pytest.mark.parametrize("sabotage", ["lose", "repeat", "tear"])
def test_the_campaign_fails_when_an_invariant_is_broken(sabotage, tmp_path, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(tmp_path))
    command = [sys.executable, "-m", "tests.faults", "mysql", "--faults", "60", "--break", sabotage]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 1
    assert "| in sink " in done.stdout or " differs: " in done.stdout, done.stdout + done.stderr
