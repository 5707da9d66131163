import errno
import os

import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal import Journal, writer
from tailrace.journal.track import Track
from tailrace.model.changes import Op
from tailrace.model.errors import ConfigError, Damaged, Fenced, TailraceError
from tailrace.model.events import Found
from tests.memory import SCHEMA, TABLE, changes, step


def filled(track, segments):
    scribe = Scribe(track)
    scribe.write(step(Found(TABLE, SCHEMA, empty=True)))
    for i in range(segments):
        scribe.write(step(changes((Op.INSERT, i, "a", 0)), at=i))
    return scribe


def read_everything(track):
    return [track.images(piece).to_pylist() for piece in track.delivered(0, track.head())[TABLE]]


def test_a_takeover_fences_the_writer_before_it(track):
    old = filled(track, 1)
    new = Scribe(track)
    with pytest.raises(Fenced):
        old.write(step(changes((Op.INSERT, 9, "late", 0)), at=9))
    assert new.bookmark().position == track.state().position == {"at": 0}


def test_a_frozen_writer_cannot_commit_under_a_freed_name(track, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 4)
    frozen = filled(track, 1)
    rival = Scribe(track)
    for at in range(6):
        rival.write(step(at=at))
    store = track.journal.store
    store.create(track.path(f"floor/{9:020d}"), [])
    for sequence in range(1, 9):
        store.delete(track.segment(sequence))
    with pytest.raises(Fenced):
        frozen.write(step(changes((Op.INSERT, 9, "late", 0)), at=99))
    assert store.exists(track.segment(4)), "the name was free"
    assert track.state().position == {"at": 5}
    with pytest.raises(TailraceError, match="no longer in the journal"):
        list(track.footers(3, 4))


def test_a_restart_reads_only_what_follows_the_checkpoint(track, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 10)
    state = filled(track, 20).state
    for sequence in range(1, 21):
        (track.journal.store.root / track.segment(sequence)).write_bytes(b"")
    assert track.state() == state
    assert state.tables[TABLE].next_number == 40


def test_no_flipped_bit_or_cut_end_is_read_as_data(track):
    filled(track, 1)
    right = read_everything(track)
    path = track.journal.store.root / track.segment(3)
    whole = path.read_bytes()
    noticed = 0
    for i in range(0, len(whole), 3):
        for broken in (whole[:i], whole[:i] + bytes([whole[i] ^ 0x10]) + whole[i + 1 :]):
            path.write_bytes(broken)
            try:
                assert read_everything(track) == right
            except Damaged as error:
                assert path.name in str(error)
                noticed += 1
    assert noticed > len(whole) / 2


def test_a_missing_segment_is_an_error_and_its_name_is_not_taken(track):
    filled(track, 3)
    track.journal.store.delete(track.segment(3))
    with pytest.raises(Damaged, match="missing"):
        Scribe(track)
    assert not track.journal.store.exists(track.segment(3))


def test_a_full_disk_commits_nothing(track, monkeypatch):
    scribe = filled(track, 1)

    def full(_):
        raise OSError(errno.ENOSPC, "No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", full)
        with pytest.raises(TailraceError, match=r"is full.*Free some space"):
            scribe.write(step(changes((Op.INSERT, 7, "a", 0)), at=7))
    assert Scribe(track).bookmark().position == {"at": 0}
    assert track.journal.store.names("tmp") == []


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    (tmp_path / "journal.json").write_text('{"format": 99, "id": "x"}')
    with pytest.raises(TailraceError, match=r"format 99.*Upgrade"):
        Journal.open(tmp_path)


def test_a_folder_without_a_journal_is_not_made_one_by_looking(tmp_path):
    with pytest.raises(ConfigError, match="no journal"):
        Journal.open(tmp_path)
    assert list(tmp_path.iterdir()) == []


def test_a_partitions_name_stays_one_folder(tmp_path):
    journal = Journal.open(tmp_path, create=True)
    track = Track.of(journal, "main", "../../a b")
    Scribe(track)
    assert Track.all(journal) == [track]
