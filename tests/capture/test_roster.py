import random
from collections import Counter

import pytest

from tailrace.capture.roster import Roster, latest, publish, spread
from tailrace.model.errors import Fenced


@pytest.mark.parametrize("seed", range(20))
def test_a_new_number_of_tasks_moves_only_what_an_even_load_needs(seed):
    chance = random.Random(seed)
    names = [f"db{i}" for i in range(chance.randrange(1, 60))]
    old, new = chance.sample(range(1, 9), 2)
    before = spread(names, {}, old, even=True)
    after = spread(names, before, new, even=True)
    loads = [Counter(after.values())[slot] for slot in range(new)]
    assert max(loads) - min(loads) <= 1
    had = sorted((Counter(before.values())[slot] for slot in range(new)), reverse=True)
    most_that_can_stay = sum(map(min, had, sorted(loads, reverse=True)))
    assert sum(before[name] == after[name] for name in names) == most_that_can_stay


def test_adding_and_removing_databases_moves_no_other():
    before = spread([f"db{i}" for i in range(12)], {}, 3, even=True)
    kept = {name: slot for name, slot in before.items() if slot != 1}
    assert spread([*kept, "a", "b"], before, 3, even=False) == kept | {"a": 1, "b": 1}


@pytest.mark.parametrize("later", [1, 40])
def test_a_deposed_director_cannot_undo_its_successors_roster(track, later):
    store = track.journal.store
    frozen = newest = publish(store, Roster())
    for _ in range(later):
        newest = publish(store, newest)
    with pytest.raises(Fenced):
        publish(store, frozen)
    assert latest(store) == newest
