"""Foreign keys change rows without a word in the log."""

from collections import Counter

import pytest

from tailrace.model.spec import Selection
from tests.sources.mysql.conftest import USUAL_GRANTS, stage_on


@pytest.fixture
def family(either):
    stage = stage_on(either)
    stage.create("parent", "id INT PRIMARY KEY, code INT UNIQUE, v INT")
    for name, link in {
        "child": "parent (id) ON DELETE CASCADE",
        "nulled": "parent (code) ON DELETE SET NULL ON UPDATE CASCADE",
        "grandchild": "child (id) ON DELETE CASCADE",
        "strict": "parent (id)",
    }.items():
        stage.create(name, f"id INT PRIMARY KEY, p INT, FOREIGN KEY (p) REFERENCES {link}")
    stage.run(
        "INSERT INTO parent VALUES (1, 1, 0), (2, 2, 0)",
        *(f"INSERT INTO {name} VALUES (1, 1), (2, 2)" for name in ("child", "nulled", "grandchild")),
    )
    return stage


def mended(follower, stage):
    """The tables that were stale. All are equal afterwards, and none was ever held for it."""
    start = follower.track.head()
    stale = {table.name for table in follower.mend_stale()}
    for table, state in follower.catch_up().items():
        assert not state.stale
        assert follower.rows(table) == Counter(stage.run(f"SELECT * FROM {table.name}"))
    assert not any(
        t.held for footer in follower.track.footers(start, follower.track.head()) for t in footer.tables
    )
    return stale


def test_children_are_marked_only_when_they_may_have_changed(either, family, follow, account):
    url, secret = account(either, USUAL_GRANTS, database=family.database)
    with follow(url, **secret) as follower:
        follower.settle()
        family.run(
            "UPDATE parent SET v = 1",
            "INSERT INTO parent VALUES (3, 3, 0)",
            "DELETE FROM nulled WHERE id = 9",
        )
        assert mended(follower, family) == set()
        family.run("UPDATE parent SET code = 7 WHERE id = 2")
        assert mended(follower, family) == {"nulled"}
        family.run("DELETE FROM parent WHERE id = 1")
        assert mended(follower, family) == {"child", "nulled", "grandchild"}
    assert follower.images(family.table("grandchild"))[2:] == [("DELETE", 1, 1)]


def test_a_parent_that_is_not_captured(family, follow):
    with follow(family.url, tables=Selection(("grandchild",))) as follower:
        follower.settle()
        family.run("DELETE FROM parent WHERE id = 1")
        assert mended(follower, family) == {"grandchild"}


def test_keys_that_come_and_go(family, follow):
    with follow(family.url, tables=Selection(("child", "later"))) as follower:
        family.create("later", "id INT PRIMARY KEY, p INT")
        follower.settle()
        family.run(
            "INSERT INTO later VALUES (1, 1), (2, 2)",
            "ALTER TABLE later ADD CONSTRAINT k FOREIGN KEY (p) REFERENCES nulled (id) ON DELETE CASCADE",
        )
        follower.settle()
        follower.mend_stale()
        family.run("DELETE FROM nulled WHERE id = 1")
        assert mended(follower, family) == {"later"}
    family.run("DELETE FROM nulled WHERE id = 2", "ALTER TABLE later DROP FOREIGN KEY k")
    with follower:
        assert mended(follower, family) == {"later"}


def test_a_prepared_transaction_cascades_when_it_commits(family, follow):
    xid = f"'{family.database}'"
    with follow(family.url) as follower:
        follower.settle()
        family.run(f"XA START {xid}", "DELETE FROM parent WHERE id = 1", f"XA END {xid}", f"XA PREPARE {xid}")
        mended(follower, family)
    family.run(f"XA COMMIT {xid}")
    with follower:
        assert "grandchild" in mended(follower, family)


def test_a_long_transaction_is_marked_again_at_its_end(family, tap, monkeypatch):
    source = tap(family.url, tables=Selection(("parent", "child")))
    monkeypatch.setattr("tailrace.sources.mysql.log.STEP_BYTES", 1)
    family.run("BEGIN", "DELETE FROM parent WHERE id = 1", "UPDATE parent SET v = 5", "COMMIT")
    assert source.story()[-2:] == [("Committed",), ("Stale", "child")]


def test_a_parent_that_was_renamed_before_the_log_was_read(family, follow):
    with follow(family.url, tables=Selection(("child",))) as follower:
        follower.settle()
    family.run("DELETE FROM parent WHERE id = 1", "RENAME TABLE parent TO elder")
    with follower:
        assert mended(follower, family) == {"child"}
