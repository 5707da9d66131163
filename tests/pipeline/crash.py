"""The crash test, for any source and any sinks.

Random transactions run during and after the snapshot while the pipeline is killed, frozen and doubled.
TAILRACE_CRASH_SEED chooses another history, and TAILRACE_CRASH_KILLS a longer one.
"""

import os
import random
import shutil
import signal
import time
from collections import Counter
from contextlib import suppress

import psutil
import pyarrow as pa
import pyarrow.compute as pc
import yaml
from deltalake import DeltaTable, QueryBuilder
from pyiceberg.table import StaticTable

from tailrace.journal import Journal
from tailrace.journal.board import TASKS
from tailrace.journal.lease import holders
from tailrace.journal.plans import Plans
from tailrace.sandbox.bank import Bank
from tests.command import Instance, tailrace
from tests.harness import eventually, multiset

SEED = int(os.environ.get("TAILRACE_CRASH_SEED", "1"))
KILLS = int(os.environ.get("TAILRACE_CRASH_KILLS", "1"))


class DeltaLake:
    """A destination: its URL, and how another program reads it."""

    def __init__(self, folder):
        self.folder = folder
        self.url = f"delta:{folder}"

    def rows(self, table):
        return multiset(self._read(table, None))

    def totals(self, table):
        """The sum of the balances in every committed version."""
        last = DeltaTable(self.folder / table.namespace / table.name).version()
        return [pc.sum(self._read(table, version)["balance"]).as_py() for version in range(last + 1)]

    def _read(self, table, version):
        delta = DeltaTable(self.folder / table.namespace / table.name, version=version)
        return pa.table(QueryBuilder().register("t", delta).execute("SELECT * FROM t").read_all())


class IcebergLake:
    def __init__(self, folder):
        self.folder = folder
        self.url = f"iceberg:{folder}"

    def rows(self, table):
        return multiset(self._load(table).scan().to_arrow())

    def totals(self, table):
        iceberg = self._load(table)
        scans = (iceberg.scan(snapshot_id=snapshot.snapshot_id) for snapshot in iceberg.snapshots())
        return [pc.sum(scan.to_arrow()["balance"]).as_py() for scan in scans]

    def _load(self, table):
        return StaticTable.from_metadata(str(self.folder / table.namespace / table.name))


def crash_test(stage, folder, destinations, *, rivals=True):
    """`destinations` maps a sink's name to an object like `DeltaLake`. The stage must have no bank yet."""
    chance = random.Random(SEED)
    bank = Bank(stage, 20_000, seed=SEED, rest=0.01)
    source = {"url": stage.url, "tables": ["accounts", "transfers"]}
    config = {"source": source, "sinks": {name: d.url for name, d in destinations.items()}}
    (folder / "tailrace.yaml").write_text(yaml.safe_dump(config))
    journal = Journal.open(folder / ".tailrace", create=True)
    plans = [Plans(journal, name) for name in destinations]

    def delivers(instance):
        before = [of_sink.last()[0].number for of_sink in plans]

        def moved():
            instance.check_running()
            return all(p.last()[0].number >= number + 2 for p, number in zip(plans, before, strict=True))

        eventually(moved, 300)
        time.sleep(chance.random())

    with bank:
        with Instance(folder, "run") as instance:  # dies in its snapshot
            eventually(
                lambda: instance.check_running() or list(journal.store.root.glob("*/*/files/*/*")), 300
            )
        for _ in range(KILLS):
            shutil.rmtree(journal.store.root / "spark" / "checkpoints", ignore_errors=True)
            with Instance(folder, "run") as instance:
                delivers(instance)
                _kill_capture_task(journal, instance)
                delivers(instance)
                if rivals:
                    _freeze_and_wake(folder, instance, delivers)
                instance.family()
                instance.process.kill()  # the driver alone: the rest must end by itself
                eventually(lambda instance=instance: not instance.family(), 60)
    assert bank.committed > 100
    tailrace(folder, "run", "--once")
    for destination in destinations.values():
        for name in ("accounts", "transfers"):
            assert destination.rows(stage.table(name)) == _all_rows(stage, name)
        if stage.atomic:
            totals = destination.totals(stage.table("accounts"))
            assert len(totals) > 3
            assert set(totals) == {bank.total}
    assert "Traceback" not in instance.output()


def _all_rows(stage, name):
    """A page at a time, for Vitess refuses a large result."""
    ((last,),) = stage.run(f"SELECT max(id) FROM {name}")
    pages = (f"SELECT * FROM {name} WHERE id BETWEEN {i} AND {i + 4999}" for i in range(0, last + 1, 5000))
    return Counter(row for page in pages for row in stage.run(page))


def _kill_capture_task(journal, instance):
    ours = {process.pid: process for process in instance.family()}
    holder, *_ = eventually(lambda: holders(journal.store, TASKS)).values()
    assert holder.pid != instance.process.pid, "capture runs on an executor"
    with suppress(psutil.NoSuchProcess):
        ours[holder.pid].kill()


def _freeze_and_wake(folder, first, delivers):
    """Stop an instance dead until a second has taken over, then let both go on."""
    with Instance(folder, "run") as second:
        first.signal_all(signal.SIGSTOP)
        delivers(second)
        first.signal_all(signal.SIGCONT)
        delivers(second)
    delivers(first)
