import numpy as np
import pytest

from tailrace.sinks.lake.keys import Rising

LEAST, MOST = -(2**63), 2**63 - 1


@pytest.mark.parametrize("low", [0, -500, LEAST, MOST - 2000])
@pytest.mark.parametrize("kept", [1.0, 0.99, 0.6, 0.05])
@pytest.mark.parametrize("far", [[], [LEAST, MOST]])
def test_rising_keys_give_the_rows_that_a_search_gives(low, kept, far):
    every = low + np.arange(2001, dtype=np.int64)
    numbers = np.union1d(every[np.random.default_rng(1).random(len(every)) < kept], np.array(far, np.int64))
    sought = np.union1d(every, numbers)
    sought = sought[(sought >= numbers[0]) & (sought <= numbers[-1])][::-1]
    rows = {number: 7 + row for row, number in enumerate(numbers.tolist())}
    assert Rising.of(7, numbers).rows(sought).tolist() == [rows[n] for n in sought.tolist() if n in rows]


def test_a_counter_with_few_gaps_takes_next_to_no_room():
    assert Rising.of(0, np.delete(np.arange(1_000_000), [5, 70_000])).size < 100
