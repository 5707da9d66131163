"""`tailrace run --once` from MySQL to a lake, from the command's start to its end."""

from __future__ import annotations

import sys
from collections.abc import Iterator
from pathlib import Path

from benchmarks.common import Bench, Failed, lakes, say
from benchmarks.common.child import Child
from benchmarks.common.measure import Meter
from benchmarks.common.orders import DATABASE, TABLE, Orders, orders
from benchmarks.common.report import Row, Table
from benchmarks.common.tally import Tally, verify
from tailrace.journal import Journal
from tailrace.journal.track import Track


def run(bench: Bench) -> Iterator[Table]:
    with orders() as shop:
        say("pipeline: filling the table")
        loaded = shop.insert(bench.scaled(5000), 1000)
        label = f"snapshot of {loaded.changes:,} rows"
        rows = [_run_once(bench.folder / kind, shop, label, loaded, loaded) for kind in lakes.FORMATS]
        say("pipeline: changing the table")
        made = shop.mix(bench.scaled(2000), 1000)
        label = f"then {made.changes:,} mixed changes"
        rows += [_run_once(bench.folder / kind, shop, label, made, loaded + made) for kind in lakes.FORMATS]
    note = f"{shop.version}. Times include starting and stopping Python and Spark's JVM."
    yield Table("From MySQL to a lake", note, "Rows", rows)


def _run_once(folder: Path, shop: Orders, label: str, made: Tally, so_far: Tally) -> Row:
    kind, journal = folder.name, folder / "journal"
    name = f"`tailrace run --once` to {kind.title()}"
    say(f"pipeline: {label}, to {kind}")
    folder.mkdir(exist_ok=True)
    command = [sys.executable, "-m", "tailrace", "run", shop.url, f"{kind}:{folder / 'lake'}", "--once"]
    command += ["--tables", TABLE, "--journal", str(journal)]
    with Child(name, command, folder / "run.log") as child, Meter(child.pid) as meter:
        child.finish()
    verify(name, lakes.content(kind, folder / "lake" / DATABASE / TABLE), shop.content)
    # A repair would also leave the right table, but the figure would not be that of following the log.
    (track,) = Track.all(Journal.open(journal))
    images = sum(piece.rows for pieces in track.delivered(0, track.head()).values() for piece in pieces)
    if images != so_far.images:
        raise Failed(f"{name} journalled {images:,} row images, not {so_far.images:,}")
    return Row(label, name, made.changes, meter.usage)
