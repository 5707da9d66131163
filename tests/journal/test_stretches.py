import random
from collections import Counter

import pyarrow as pa
import pytest

from tailrace.capture.scribe import Scribe
from tailrace.journal import fill
from tailrace.journal.stretches import ALL, NONE, Stretches
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import TableId
from tests.memory import ABSENT, SCHEMA, TABLE, batch, changes, step, transaction
from tests.streams import stretches

OTHER = TableId("db", "other")


def as_rows(listed, first_order=0):
    """From (transaction, table, whether it is an update, a label) for each change."""
    images = {}
    order = first_order
    for index, table, update, label in listed:
        for op in (Op.BEFORE, Op.AFTER) if update else (Op.INSERT,):
            one = batch([(op, label, "a", 0)], order=order)
            images.setdefault(table, []).append(
                one.set_column(1, "transaction", pa.array([index], pa.int32()))
            )
            order += 1
    return [events.Rows(table, SCHEMA, pa.concat_batches(found)) for table, found in images.items()], order


def random_history(chance):
    """Events, and each change's expected place by its label."""
    happened, expected, labels = [], {}, iter(range(10_000))

    def some(index):
        count = chance.randint(1, 4)
        return [
            (index, chance.choice([TABLE, OTHER]), chance.random() < 0.5, next(labels)) for _ in range(count)
        ]

    def note(listed):
        seen = Counter()
        for place, (_, table, _, label) in enumerate(listed):
            expected[label] = (place, seen[table], place == len(listed) - 1)
            seen[table] += 1

    for name in range(8):
        if chance.random() < 0.5:
            whole = [some(index) for index in range(chance.randint(1, 3))]
            ids = pa.concat_batches([transaction(f"{name}.{index}") for index in range(len(whole))])
            happened.append(events.Changes(as_rows([c for listed in whole for c in listed])[0], ids))
        else:
            parts, order = [some(0) for _ in range(chance.randint(1, 4))], 0
            for part in parts:
                rows, order = as_rows(part, order)
                happened.append(events.Fragment("big", rows))
            happened.append(events.Committed("big", transaction(str(name))))
            whole = [[change for part in parts for change in part]]
        for listed in whole:
            note(listed)
    return happened, expected


def places(stretch):
    return {
        label: tuple(place.values())
        for strand in stretch.strands
        for label, place in zip(strand.images["1"].to_pylist(), strand.places.to_pylist(), strict=True)
    }


def begun(track):
    scribe = Scribe(track)
    scribe.write(step(*(events.Found(table, SCHEMA, empty=True) for table in (TABLE, OTHER))))
    return scribe


@pytest.mark.parametrize("seed", range(8))
def test_a_change_has_its_place_in_its_transaction_whichever_group_or_table_is_read(track, seed):
    chance = random.Random(seed)
    happened, expected = random_history(chance)
    begun(track).write(step(*happened))
    assert {label: place for each in stretches(track) for label, place in places(each).items()} == expected
    (footer,) = track.footers(track.head() - 1, track.head())
    for index, whole in enumerate(Stretches(track, footer)):
        own = [strand for strand in whole.strands if strand.table == OTHER]
        labels = [label for strand in own for label in strand.images["1"].to_pylist()]
        alone = Stretches(track, footer).load(index, lambda table: ALL if table == OTHER else NONE)
        assert [strand.table for strand in alone.strands] == [OTHER] * len(own)
        assert places(alone) == {label: expected[label] for label in labels}


def test_a_truncate_belongs_to_the_transaction_around_it(track):
    insert = changes((Op.INSERT, 1, "a", 0))
    begun(track).write(step(insert, events.Truncated(TABLE, transaction()), insert))
    assert [(s.begins, s.ends, s.earlier) for s in stretches(track)[2:]] == [
        (True, False, {}),
        (False, False, {TABLE: 1}),
        (False, True, {TABLE: 2}),
    ]


def test_a_window_never_cuts_an_update_and_two_windows_make_the_whole(track):
    images = [(Op.INSERT, 1, "a", 0), (Op.BEFORE, 1, "a", 0), (Op.AFTER, 1, "b", 0), (Op.DELETE, 1, "b", 0)]
    begun(track).write(step(changes(*images)))
    (footer,) = track.footers(track.head() - 1, track.head())

    def ops(numbers):
        strands = Stretches(track, footer).load(0, lambda _: numbers).strands
        return [op for strand in strands for op in strand.images["op"].to_pylist()]

    for cut in range(10):
        assert ops(range(cut)) + ops(range(cut, 100)) == [image[0] for image in images]
        assert ops(range(cut))[-1:] != [Op.BEFORE]


def test_a_reader_that_is_behind_searches_the_history_once_for_many_segments(track, monkeypatch):
    scribe, searches = begun(track), []
    scribe.write(step(changes(*((Op.INSERT, key, "a", key) for key in range(5)))))
    for key in range(5):
        scribe.write(step(changes((Op.DELETE, key, ABSENT, ABSENT))))
    monkeypatch.setattr(
        fill, "fill", lambda *given, real=fill.fill, **more: searches.append(1) or real(*given, **more)
    )
    deleted = [each.strands[0].images["3"].to_pylist() for each in stretches(track)[-5:]]
    assert (deleted, len(searches)) == ([[key] for key in range(5)], 1)
