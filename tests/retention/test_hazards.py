"""Compaction beside rivals, failures and readers that it does not know of."""

import random
import shutil
import time
from dataclasses import replace
from itertools import count

import pytest

from tailrace.capture.fleet import Fleet, Orders
from tailrace.capture.scribe import Scribe
from tailrace.cli.setup import Arguments, begin, configure, resume
from tailrace.journal import Journal, fill
from tailrace.journal.ahead import completed
from tailrace.journal.plans import Plans
from tailrace.journal.points import Pacer, Point
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Patch, Request, Resume
from tailrace.journal.track import Track
from tailrace.journal.usage import Usage, note_size
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.errors import Compacted, ConfigError, Unavailable
from tailrace.model.retention import Retention
from tailrace.model.spec import Rule
from tailrace.reconcile import attempt
from tailrace.reconcile.attempt import Attempt
from tailrace.retention import bases, claims, compactor, folding
from tailrace.retention.claims import Claim, Claims
from tests.gateway.support import OTHER, Feed
from tests.harness import InProcess
from tests.memory import ABSENT, SCHEMA, TABLE, batch, changes, rows, step, transaction
from tests.pipeline.record_release import RELEASES
from tests.pipeline.shaping.rig import Rig
from tests.retention.support import compact, content, stored
from tests.seeds import seeds


def advance(track, through, allowed=lambda: True):
    return bases.advance(InProcess(), track, through, allowed)


def sparse(id, b):
    return changes((Op.BEFORE, id, ABSENT, ABSENT), (Op.AFTER, id, ABSENT, b))


def test_changes_that_a_silent_read_repeats_outlast_their_segments(tmp_path):
    track = Track(Journal.open(tmp_path, create=True), "main")
    scribe = Scribe(track, silent=True)
    scribe.write(step(events.Found(TABLE, SCHEMA)))
    state, read = scribe.state.tables[TABLE], track.head()
    for id in 2, 3, 4:
        scribe.write(step(changes((Op.INSERT, id, "x", 0))))
    (piece,) = Attempt.to_repair(track, state).write([batch([(Op.READ, 1, "x", 0)])])
    groups = (Group((replace(piece, distinct=True),)),)
    scribe.write(step(), [Request(resume=(Resume(TABLE, state.epoch, read, read, groups),))])
    assert advance(track, track.head() - 1) and bases.finish(track, 0)
    assert [row[0] for row in content(track)] == [1, 2, 3, 4]
    compact(track.journal)
    assert len(content(track)) == 4 and track.listed("segments") == [track.head()]


def test_a_rival_that_comes_second_to_the_same_segment_removes_nothing(feed, monkeypatch):
    feed.insert([1])
    feed.insert([2])
    with monkeypatch.context() as large:  # so that the base has files that the next would join
        large.setattr(fill.parts, "__defaults__", (1,))
        assert advance(feed.track, feed.track.head()) and bases.finish(feed.track, 0)
    advance(feed.track, feed.track.head())
    bases.finish(feed.track, 0)
    assert len(content(feed.track)) == 2
    feed.insert([3])
    compact(feed.journal)
    assert feed.track.base() == feed.track.head()


def test_a_rival_waits_until_the_last_compaction_is_swept(feed):
    feed.snapshot([1], OTHER)
    feed.write(changes((Op.DELETE, 1, "x", 0), table=OTHER))
    assert advance(feed.track, feed.track.head())
    feed.insert([1])
    advance(feed.track, feed.track.head())
    compact(feed.journal)
    assert not [name for name in stored(feed.journal) if name.startswith("files/")]


def test_successions_do_not_pile_up_and_a_frozen_compactor_cannot_use_a_freed_one(feed):
    def frozen():
        for through in 3, 4, 5:
            assert advance(feed.track, through) and bases.finish(feed.track, 0)
        assert len(feed.track.listed("successions")) == 1
        return True

    for id in range(6):
        feed.insert([id])
    assert not advance(feed.track, feed.track.head(), frozen)
    assert bases.finish(feed.track, 0) and feed.track.base() == 5 and len(content(feed.track)) == 6


@pytest.mark.parametrize("error", [Unavailable("no room"), MemoryError("no room")])
def test_a_compaction_that_fails_leaves_no_files_and_stops_nothing_else(feed, monkeypatch, error):
    def failing(*arguments):
        yield from folding.fold(*arguments)
        raise error

    feed.insert([1])
    other = Feed(feed.journal.store.root, "other")
    before, real = stored(feed.journal), folding.fold
    monkeypatch.setattr(bases, "fold", lambda *a: (failing if a[1] == feed.track else real)(*a))
    with pytest.raises(Unavailable, match=r"cannot be compacted.*no room"):
        compact(feed.journal)
    assert stored(feed.journal) == before and other.track.base()


def test_a_slow_reader_is_never_given_values_from_a_later_base(feed):
    feed.insert([1], text="then")
    feed.write(sparse(1, 1))
    piece = feed.track.delivered(0, feed.track.head())[TABLE][-1]
    feed.write(changes((Op.BEFORE, 1, "then", 1), (Op.AFTER, 1, "later", 2)))
    assert advance(feed.track, feed.track.head())
    for read in lambda: list(fill.complete(feed.track, [piece])), lambda: completed(feed.track, piece):
        with pytest.raises(Compacted):
            read()


def test_values_are_filled_in_a_branch_once_the_journal_is_compacted_under_it(tmp_path):
    rig = Rig(tmp_path)
    rig.transform("other", mode="append")
    rig.start(TABLE, OTHER)
    rig.write(changes((Op.INSERT, 2, "two", 0)))
    trunk, twig = (Track(journal, "main") for journal in (rig.journal, rig.plans.journal))
    through = trunk.head()
    assert advance(twig, twig.head())
    rig.write(sparse(2, 1))
    assert content(twig) == [(1, "one", 0), (2, "two", 1)]
    assert advance(trunk, through) and bases.finish(trunk, 0)
    rig.write(sparse(1, 1))
    assert content(twig) == [(1, "one", 1), (2, "two", 1)] == rig.values()


def test_a_dead_sinks_branch_does_not_have_the_others_rewritten_in_every_round(tmp_path, monkeypatch):
    monkeypatch.setattr(compactor, "_OVERDUE_SECONDS", 3600.0)
    monkeypatch.setattr(compactor, "LEAST_BYTES", 100_000)
    rig = Rig(tmp_path, mode="append")
    rig.start(TABLE)
    plans = Plans(rig.journal, "dead")
    plans.finish(plans.due(rig.policy).number)
    for id in range(2, 30):
        rig.log(changes((Op.INSERT, id, "x", 0)))
    seen = set()
    for id in 30, 31:
        rig.write(changes((Op.INSERT, id, "x", 0)))
        assert compact(rig.journal, "lake", "dead") == ["sink dead"]
        seen.add(Track(rig.plans.journal, "main").base())
    assert len(seen) == 1


def test_a_sink_that_a_compaction_overtook_is_told_and_can_be_reset(tmp_path):
    """As when it is first started while a compactor is frozen."""
    rig = Rig(tmp_path)
    rig.start(TABLE)
    rig.plans.check_bases()
    rig.log(changes((Op.DELETE, 1, "one", 0), (Op.INSERT, 2, "two", 0)))
    track = Track(rig.journal, "main")
    assert advance(track, track.head())
    with pytest.raises(ConfigError, match="tailrace reset lake"):
        rig.plans.check_bases()
    assert rig.plans.is_released() and rig.plans.rewind()
    rig.write()
    assert rig.values("id") == [(2,)]


def test_a_group_that_passes_over_silent_rows_hides_no_views_claim_on_them(feed):
    group, view = claims.lagging("group"), claims.lagging("view")
    both = Claims(feed.track, [Claim(group, table=TABLE, read=True), Claim(view, table=TABLE, number=2)])
    piece = Piece(TABLE, SCHEMA.id, rows=5, number=2, silent=True)
    assert both.on(replace(feed.track.state().as_footer(""), groups=(Group((piece,)),))) == view


def test_a_view_that_was_held_never_passes_over_changes_that_are_folded_as_it_goes_on(feed):
    at = feed.track.head()
    feed.create(OTHER)
    feed.insert([1], OTHER)
    compact(feed.journal)
    feed.insert([1])
    (piece,) = feed.track.unread(at, feed.track.head(), {TABLE: 0})[TABLE]
    assert (piece.number, piece.rows) == (0, 1)
    compact(feed.journal)
    with pytest.raises(Compacted):
        feed.track.unread(at, feed.track.head(), {TABLE: 0})


def test_a_prepared_transaction_holds_nothing_back_and_keeps_its_rows(feed):
    feed.write(events.Fragment("xa", [rows((Op.INSERT, 1, "x", 0))]))
    feed.insert([2])
    feed.write(events.Prepared("xa"))
    for id in 3, 4:
        feed.insert([id])
        assert compact(feed.journal) == [] and feed.track.base() == feed.track.head()
    feed.write()
    Scribe(feed.track).write(step(events.Committed("xa", transaction())))
    assert advance(feed.track, feed.track.head() - 1) and bases.finish(feed.track, 0)
    assert [row[0] for row in content(feed.track)] == [1, 2, 3, 4]
    compact(feed.journal)
    assert feed.track.listed("segments") == [feed.track.head()]


def test_at_the_limit_what_no_footer_counts_is_compacted_too(feed, monkeypatch):
    monkeypatch.setattr(compactor, "_OVERDUE_SECONDS", 3600.0)
    feed.write(events.Fragment("big", [rows((Op.INSERT, 1, "x", 0))]))
    feed.write(events.Aborted("big"))
    note_size(feed.journal.store, Usage(100, 100, True))
    compact(feed.journal)
    assert feed.track.listed("segments") == [feed.track.head()]


def test_a_read_whose_table_is_gone_holds_nothing_back(feed):
    feed.write(events.Found(OTHER, SCHEMA))
    state = feed.track.state()
    Attempt.to_repair(feed.track, state.tables[OTHER]).fix_outline(state.sequence, ())
    feed.write(events.Gone(OTHER, "it was dropped"))
    feed.insert([1])
    assert compact(feed.journal) == []
    attempt.sweep(feed.track, feed.track.state())
    assert not attempt.outlines(feed.track)


@pytest.mark.parametrize("why", ["old", "full"])
def test_a_check_that_was_killed_lets_go_and_its_patch_stops_no_capture(feed, monkeypatch, why):
    state = feed.track.state()
    check = Attempt.to_check(feed.track, state.tables[TABLE])
    check.fix_outline(state.sequence, ())
    pieces = check.write([batch([(Op.INSERT, 9, "x", 0)])])
    feed.insert([1])
    feed.insert([2])
    assert compact(feed.journal) == ["a read of db.t"]
    if why == "old":
        monkeypatch.setattr(claims, "_LONGEST_READ", 0.0)
    else:
        note_size(feed.journal.store, Usage(100, 100, True))
    assert compact(feed.journal) == []
    patch = Patch(TABLE, check.epoch, state.sequence, state.sequence, pieces=pieces)
    feed._scribe.write(step(), [Request(patch=(patch,))])
    monkeypatch.setattr(attempt, "_ABANDONED_AFTER", 0.0)
    feed.insert([3])
    compact(feed.journal)
    assert len(content(feed.track)) == 3
    assert not [name for name in stored(feed.journal) if name.startswith(("files/", "work/"))]


def test_history_that_is_lengthened_counts_at_once(feed, monkeypatch):
    monkeypatch.setattr(compactor, "_OVERDUE_SECONDS", 3600.0)
    fleet = Fleet(feed.journal, Orders([], retention=Retention(0.0)))
    duty = compactor.Compactor(InProcess(), fleet, tuple)
    feed.insert([1])
    duty.round()
    fleet.orders = Orders([], retention=Retention(3600.0))
    monkeypatch.setattr(compactor, "LEAST_BYTES", 1)
    duty.round()
    assert feed.track.base() == 0


def test_a_command_that_may_not_know_every_sink_compacts_nothing(feed):
    feed.insert([1])
    for complete in False, True:
        fleet = Fleet(feed.journal, Orders([], complete=complete, retention=Retention(0.0)))
        compactor.Compactor(InProcess(), fleet, tuple).round()
        assert bool(feed.track.base()) == complete


def test_bare_urls_keep_the_retention_and_a_file_changes_it(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    urls, file = Arguments(["mysql://u@db"]), Arguments(file=tmp_path / "t.yaml")
    file.file.write_text("{source: 'mysql://u@db', retention: {history: 90d, limit: 1GB}}")
    kept = begin(configure(file)).config.retention
    assert configure(urls).retention == resume(urls).config.retention == kept != Retention()
    file.file.write_text("source: mysql://u@db")
    assert configure(file).retention == resume(file).config.retention == Retention()


def test_a_round_does_not_look_again_at_segments_within_the_history(feed, monkeypatch):
    duty = compactor.Compactor(InProcess(), Fleet(feed.journal, Orders([])), tuple)
    for number in range(30):
        feed.insert([number])
    duty.round()
    kind, probed = type(feed.journal.store), []
    exists = kind.exists
    monkeypatch.setattr(kind, "exists", lambda store, name: probed.append(name) or exists(store, name))
    duty.round()
    assert 0 < len(probed) < 10


def test_a_query_on_a_quiet_table_moves_on_before_its_place_is_compacted(feed, monkeypatch):
    start = Point(feed.track.head())
    feed.create(OTHER)
    end = Point(feed.track.head())
    assert Pacer(feed.track, TABLE, 9, 9).after(start, end) == start
    later = time.time() + 61
    monkeypatch.setattr(time, "time", lambda: later)
    assert Pacer(feed.track, TABLE, 9, 9).after(start, end) == end


@pytest.mark.parametrize("version", [1, 2])
def test_a_journal_of_an_earlier_release_is_compacted(tmp_path, version):
    shutil.unpack_archive(RELEASES / f"format-{version}.zip", tmp_path)
    for name in "compacted", "whole":
        shutil.copytree(tmp_path / "journal", tmp_path / name)
    tracks = [Track(Journal.open(tmp_path / name), "main") for name in ("compacted", "whole")]
    compact(tracks[0].journal)
    assert tracks[0].base()
    for track in tracks:
        doubted = [events.Confirmed(t.table) for t in track.state().tables.values() if t.held]
        Scribe(track).write(step(*doubted, events.Committed("xa", transaction())))
    compact(tracks[0].journal)
    assert tracks[0].base() == tracks[0].head()
    for table in tracks[1].state().tables:
        assert content(tracks[0], table) == content(tracks[1], table) != []


@pytest.mark.parametrize("seed", seeds(2, 20))
def test_no_order_of_holds_and_transactions_leaves_a_footer_without_its_rows(tmp_path, seed):
    """Two tracks get the same events. One is folded as far as capture allows, or any less."""
    chance, journal = random.Random(seed), Journal.open(tmp_path, create=True)
    track, whole = Track(journal, "main"), Track(journal, "whole")
    scribes, ids, opened = [Scribe(t, silent=True) for t in (track, whole)], count(), {}
    read = None  # the segment at which a read of the table began

    def write(*happened, **more):
        for scribe in scribes:
            scribe.write(step(*happened), **more)

    write(events.Found(TABLE, SCHEMA, bool(seed % 3)))
    for _ in range(50):
        state, move, name = scribes[0].state.tables[TABLE], chance.randrange(10), chance.choice("ab")
        if move == 0:
            write(pauses=[Rule("t", not state.paused)])
        elif move == 1 and not state.unread:
            write(events.Confirmed(TABLE) if state.held else events.Doubted(TABLE, "why"))
        elif move in (2, 3) and not opened.get(name):
            opened[name] = chance.random() < 0.3
            fragment = events.Fragment(name, [rows((Op.INSERT, next(ids), "x", 0))])
            write(fragment, *[events.Prepared(name)] * opened[name])
        elif move in (2, 3, 4) and name in opened:
            del opened[name]
            write(events.Committed(name, transaction()) if chance.random() < 0.8 else events.Aborted(name))
        elif move == 5:
            scribes[:] = [Scribe(t, silent=True) for t in (track, whole)]
            opened = {name: True for name, prepared in opened.items() if prepared}
        elif move in (6, 7) and state.unread and not state.paused:
            if read:
                write(requests=[Request(resume=(Resume(TABLE, state.epoch, read, read, ()),))])
            read = track.head()
        else:
            write(changes((Op.INSERT, next(ids), "x", 0)))
        most = min((claim.segment for claim in claims.of_capture(track, False)), default=track.head())
        if most > track.base() and chance.random() < 0.5:
            assert advance(track, chance.randint(track.base() + 1, most)) and bases.finish(track, 0)
            assert content(track) == content(whole)
    assert content(track) == content(whole)
