"""What each released format stored still opens, and the pipeline goes on from it."""

import shutil
from collections import Counter

import pytest
from deltalake import DeltaTable

from tailrace.journal import Journal
from tailrace.journal.records import FORMAT
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tests.memory import KEYLESS, TABLE, changes, transaction
from tests.pipeline.crash import DeltaLake
from tests.pipeline.record_release import DOUBTED, HEAP, RELEASES
from tests.pipeline.test_delivery import Rig
from tests.pipeline.test_policies import content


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
