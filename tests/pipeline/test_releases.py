"""What each released format stored still opens, and the pipeline goes on from it."""

import json
import shutil
from collections import Counter
from unittest.mock import patch

import pytest
from deltalake import DeltaTable
from pyiceberg.table import StaticTable

from tailrace import plugins
from tailrace.journal import Journal
from tailrace.journal.records import FORMAT
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tests.memory import KEYLESS, TABLE, changes, transaction
from tests.pipeline import record_shop, test_routes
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


@pytest.mark.parametrize("version", range(2, FORMAT + 1))
def test_a_released_pipeline_is_carried_on_with_its_base_view_shapes_and_marks(spark, mysql, version):
    """The server is another one, so a repair delivers the one difference."""
    mysql.run(
        *record_shop.FIRST,
        *record_shop.SECOND,
        *record_shop.THIRD,
        "UPDATE orders SET total = 5 WHERE id = 4",
    )
    with record_shop.unpack(version) as folder:
        assert Track(Journal.open(folder / "journal"), "main").base()
        assert record_shop.tail(folder) == (folder / "tail.jsonl").read_text()
        sent = set(folder.glob("files/*/*.jsonl"))

        pipeline = record_shop.pipeline(spark, folder, mysql)
        pipeline.run_once()

        assert pipeline.verify() == {}
        new = set(folder.glob("files/*/*.jsonl")) - sent
        messages = [json.loads(line) for path in new for line in path.read_text().splitlines()]
        assert [(each["__op"], each["customer"]) for each in messages] == [("u", "zoë")] * 2  # and the view's
        for table in "delta/released/orders", "delta/sales/totals", "shaped/released/orders":
            assert (
                next(iter(DeltaTable(folder / table).history()))["operation"] == "MERGE"
            )  # not filled again
        orders = StaticTable.from_metadata(str(folder / "iceberg/released/orders")).scan().to_arrow()
        assert sorted(orders["total"].to_pylist()) == [1.5, 5, 20]
    mysql.run(f"DROP DATABASE {record_shop.DATABASE}")
