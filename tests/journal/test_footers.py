"""Footers of very many tables, with the thresholds lowered."""

import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal import codec, footers, writer
from tailrace.journal.records import FORMAT, Footer, Group, Piece, TableState
from tailrace.model.errors import Damaged
from tailrace.model.events import Found, Stale
from tailrace.model.schema import TableId
from tests.memory import SCHEMA, step

TABLES = [TableId("shop", f'{number},{{"table":') for number in range(100)]
GROUPS = tuple(Group((Piece(table, "s"), Piece(table, "t"))) for table in TABLES)
STATES = tuple(TableState(table, "s", "live") for table in TABLES)


def parsed(track, encoded):
    return footers.parse_footer(encoded, track.journal.store, "a name")


@pytest.mark.parametrize("run", [1, 500, 5000])
@pytest.mark.parametrize("position", [None, {"at": 1, "tables": [{"table": 1}, {"table": 2}]}])
@pytest.mark.parametrize("groups", [(), GROUPS])
def test_parsing_in_runs_gives_the_same_footer(track, monkeypatch, run, position, groups):
    monkeypatch.setattr(footers, "_RUN_BYTES", run)
    footer = Footer(FORMAT, 1, "w", 1.0, position, groups, STATES, {"x": (), "groups": GROUPS})
    assert parsed(track, codec.dump(footer)) == footer


def test_a_bad_item_in_a_run_is_damage(track, monkeypatch):
    monkeypatch.setattr(footers, "_RUN_BYTES", 500)
    encoded = codec.dump(Footer(FORMAT, 1, "w", 1.0, None, (), STATES))
    with pytest.raises(Damaged):
        parsed(track, encoded.replace(b'"live"', b'"odd"', 1))


def test_readers_share_a_large_footer(track, monkeypatch):
    monkeypatch.setattr(footers, "_SHARED_FROM", 1000)
    one, other = (codec.dump(Footer(FORMAT, number, "w", 1.0, None, (), STATES)) for number in (1, 2))
    assert parsed(track, one) is parsed(track, one)
    assert parsed(track, other).sequence == 2


def test_checkpoints_come_when_they_save_as_much_as_they_cost(track, monkeypatch):
    monkeypatch.setattr(writer, "CHECKPOINT_EVERY", 3)
    monkeypatch.setattr(writer, "_LONG_REPLAY", 110)

    def checkpoints():
        return [int(name.partition(".")[0]) for name in track.journal.store.names(track.path("checkpoints"))]

    scribe = Scribe(track)
    scribe.write(step(*(Found(table, SCHEMA, empty=True) for table in TABLES)))
    assert checkpoints() == [2], "at once after a large footer"
    for _ in range(4):
        scribe.write(step())
    assert checkpoints() == [2], "not for a few small ones"
    scribe = Scribe(track)
    scribe.write(step(Stale(TABLES[0], "a cause")))
    assert checkpoints() == [2, 8], "a restart counts what it replayed"
    assert track.state() == scribe.state
