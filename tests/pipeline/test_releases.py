"""What each released format stored still opens, and the pipeline goes on from it."""

import shutil
from collections import Counter
from unittest.mock import patch

import pytest
from deltalake import DeltaTable

from tailrace import plugins
from tailrace.journal import Journal
from tailrace.journal.records import FORMAT
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tests.memory import KEYLESS, TABLE, changes, transaction
from tests.pipeline import test_routes
from tests.pipeline.crash import DeltaLake
from tests.pipeline.record_release import BY_TENANT, DOUBTED, HEAP, RELEASES
from tests.pipeline.test_delivery import Rig
from tests.pipeline.test_policies import content
from tests.tenants import Tenants


@pytest.mark.parametrize("version", range(1, FORMAT + 1))
def test_a_released_journal_and_lake_are_carried_on(spark, tmp_path, version):
    shutil.unpack_archive(RELEASES / f"format-{version}.zip", tmp_path)
    track = Track(Journal.open(tmp_path / "journal"), "main")
    rig = Rig(spark, track, DeltaLake(tmp_path / "lake"))
    bookmark = rig.scribe.bookmark()
    assert (bookmark.position, bookmark.prepared, bookmark.doubted) == ({"at": 42}, {"xa"}, {DOUBTED})
    files = set(DeltaTable(tmp_path / "lake/db/heap").file_uris())

    with rig.running():
        rig.write()
        assert set(DeltaTable(tmp_path / "lake/db/heap").file_uris()) == files  # known, so not refilled
        rig.write(
            events.Committed("xa", transaction()),
            events.Confirmed(DOUBTED),
            changes((Op.DELETE, 1, "twin", 1), table=HEAP, schema=KEYLESS),
        )

    assert content(rig, "id", "a", "b", "c") == Counter(
        [
            (1, "read", 1, 7),
            (2, "raced", 2, 7),
            (4, "kept", 4, 7),
            (6, "prepared", None, 6),
            (9, "read", None, 8),
        ]
    )
    assert rig.lake.rows(HEAP) == Counter([(1, "twin", 1)])
    assert rig.lake.rows(DOUBTED) == Counter([(1, "withheld", 1)])
    assert all(rig.verify(table).equal for table in (TABLE, HEAP, DOUBTED))


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_released_pauses_signals_idle_notes_and_merged_tables_are_carried_on(tmp_path, version):
    shutil.unpack_archive(RELEASES / f"format-{version}.zip", tmp_path)
    fleet = Tenants(tmp_path / "tenants/journal", 2, tasks=1)
    fleet.mends = False
    for database in fleet.databases.values():
        database.log, database.acknowledged = [None, None], 2
    fleet.databases["t1"].insert(3)
    with patch.object(plugins, "_open", fleet.open_source), fleet:
        fleet.until(lambda: not fleet.signals.open() and len(fleet.delivered("t1")) == 2)
    rig = test_routes.Rig(tmp_path / "tenants", routes=(BY_TENANT,))
    rig.write(track="main/other")
    assert rig.touched() == []  # known, so not refilled
    assert [row[:2] for row in rig.rows()] == [("0", 1), ("0", 2), ("1", 1), ("1", 3)]
