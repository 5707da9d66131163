"""A short run without the sanitizer, which also keeps `make fuzz` in working order."""

import pytest

from tests.fuzz import corpus
from tests.fuzz.targets import TARGETS, attempt
from tests.postgres import Database, shared_server


@pytest.fixture(scope="module")
def samples(mysql, mariadb):
    with Database.create(shared_server("18")) as database:
        return [*corpus.from_mysql(mysql, 3), *corpus.from_mysql(mariadb, 1), *corpus.from_postgres(database)]


@pytest.mark.parametrize("target", TARGETS)
def test_damage_is_refused_or_gives_valid_arrow(samples, target):
    ours = [sample for sample in samples if sample[0] == target]
    assert sum(TARGETS[target](context, messages) for _, context, messages in ours) > 0
    assert 0 < sum(attempt(ours, seed) for seed in range(400)) < 400
