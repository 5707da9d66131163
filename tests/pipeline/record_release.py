"""python -m tests.pipeline.record_release: keep a journal and its Delta lake as this format stores them.

Run it once for each new format. The archives of released formats are never made again.
"""

import shutil
import sys
import tempfile
from pathlib import Path
from unittest.mock import patch

import pyarrow as pa

from tailrace import plugins
from tailrace.capture import task
from tailrace.config import SparkSpec
from tailrace.journal import writer
from tailrace.journal.records import FORMAT
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.routes import Route
from tailrace.model.schema import Column, Schema, TableId
from tailrace.pipeline.session import spark_session
from tests.harness import Follower
from tests.memory import ABSENT, KEYLESS, SCHEMA, TABLE, changes, rows, step, transaction, with_rows
from tests.pipeline import test_routes
from tests.pipeline.crash import DeltaLake
from tests.pipeline.test_delivery import Rig
from tests.tenants import Tenants

RELEASES = Path(__file__).with_name("releases")
HEAP, DOUBTED = TableId("db", "heap"), TableId("db", "doubted", "public")
BY_TENANT = Route("t{n}.{table}", "saas.{table}")
ID, A, _ = SCHEMA.columns
_RESHAPED = Schema.of([ID, A, Column("c", "int32", "int")], ["id"], SCHEMA)
RESHAPED = _RESHAPED.with_initial(_RESHAPED.columns[-1], pa.scalar(7, pa.int32()))


def snapshot(folder):
    """A snapshot under a write, so that a piece skips a row of its file."""
    source = with_rows((1, "read", 1), (2, "read", 2), (3, "read", 3))
    with patch.object(plugins, "_open", lambda kind, spec: source), Follower(folder, "memory:") as follower:

        def write_once(label):
            if source.reads and not source.log:
                source.change((2, "read", 2), (2, "raced", 2))

        follower.cluster.between = write_once
        follower.settle()
    return follower.track


def stream(rig):
    heap = {"table": HEAP, "schema": KEYLESS}
    with rig.running():
        rig.write(events.Found(HEAP, KEYLESS, True), changes((Op.INSERT, 0, "lost", 0), **heap))
        rig.write(events.Truncated(HEAP, transaction()), changes(*[(Op.INSERT, 1, "twin", 1)] * 3, **heap))
        rig.write(events.Fragment("large", [rows((Op.INSERT, 4, "kept", 4), (Op.INSERT, 5, "undone", 5))]))
        rig.write(events.Aborted("large", 1), events.Committed("large", transaction()))
        rig.write(events.Altered(TABLE, RESHAPED), changes((Op.DELETE, 1, "twin", 1), **heap))
        rig.write(events.Found(DOUBTED, SCHEMA, True), events.Doubted(DOUBTED, "a reason"))
        rig.write(changes((Op.INSERT, 1, "withheld", 1), table=DOUBTED))
    undelivered = changes((Op.BEFORE, 3, ABSENT, ABSENT), (Op.AFTER, 9, ABSENT, 8), schema=RESHAPED)
    prepared = events.Fragment("xa", [rows((Op.INSERT, 6, "prepared", 6), schema=RESHAPED)])
    rig.scribe.write(step(undelivered, prepared, events.Prepared("xa"), at=42))


def tenants(folder):
    """Tenants merged into one table: one paused with a change waiting, and a signal that is still open."""
    fleet = Tenants(folder / "journal", 2, tasks=1)
    with patch.object(plugins, "_open", fleet.open_source), patch.object(task, "IDLE_SECONDS", 0.1), fleet:
        for database in fleet.databases.values():
            database.insert(1)
        fleet.await_all()
        fleet.signal("pause", "t0")
        fleet.databases["t0"].insert(2)
        fleet.databases["t1"].log.append(None)
        fleet.until(lambda: all(database.acknowledged == 2 for database in fleet.databases.values()))
    fleet.send("resume", "t0")
    test_routes.Rig(folder, routes=(BY_TENANT,)).write(track="main/other")
    return fleet.journal


def main():
    archive = RELEASES / f"format-{FORMAT}.zip"
    if archive.exists():
        return f"{archive} exists. Remove it only if its format was never released."
    with tempfile.TemporaryDirectory() as name, patch.object(writer, "CHECKPOINT_EVERY", 8):
        folder = Path(name, "kept")
        track = snapshot(folder / "journal")
        with spark_session(SparkSpec(), Path(name, "spark.log"), capture_tasks=0) as spark:
            stream(Rig(spark, track, DeltaLake(folder / "lake")))
        for journal in (track.journal, tenants(folder / "tenants")):
            for passing in ("leases", "tasks", "spark", "tmp"):
                journal.store.delete_folder(passing)
        shutil.make_archive(archive.with_suffix(""), "zip", folder)
    return 0


if __name__ == "__main__":
    sys.exit(main())
