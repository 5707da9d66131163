"""Tailrace's side. Each clock starts once `tailrace run` is up and has delivered the small table."""

from __future__ import annotations

import time
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Failed
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import DATABASE, TABLE, Orders
from benchmarks.common.running import LakeRun
from benchmarks.common.tally import Tally
from benchmarks.stack.sources import WARM, Source
from tailrace.journal.planner import Reload
from tailrace.journal.signals import Signal, Signals
from tailrace.journal.track import Track
from tailrace.model.schema import TableId


def pipeline(folder: Path, source: Source, kind: str) -> LakeRun:
    return LakeRun(folder / f"{source.name}-{kind}", kind, url=source.url, tables=[WARM])


def snapshot(run: LakeRun, source: Source) -> Usage:
    """From the signal that adds the table until the lake has it."""
    with run:
        run.await_images(source.warm_rows)
        with Meter(run.pid) as meter:
            started = time.time()
            Signals(run.journal.store).send(Signal("add", (f"*.{TABLE}",)))
            run.await_images(source.warm_rows + source.content.inserts)
        return replace(meter.usage, seconds=run.written_at() - started)


def follow(run: LakeRun, shop: Orders, made: Tally) -> Usage:
    """A new instance, from when it can connect until the lake has the changes that were made before it."""
    (track,), (plans,) = Track.all(run.journal), run.plans.values()
    images = run.images() + made.images
    shop.server.run("SET GLOBAL offline_mode = ON")
    with run:
        plans.reloads.send(Reload(track.name, TableId(DATABASE, WARM)))
        run.await_cut({track.name: track.head()})
        head = track.head()
        shop.server.run("SET GLOBAL offline_mode = OFF")
        while track.head(head) == head:  # it is backing off, and then takes the track over
            time.sleep(0.005)
        with Meter(run.pid) as meter:
            run.await_images(images)
    # A repair would also leave the right table, but the figure would not be that of following the log.
    if run.images() != images:
        raise Failed(f"{run.name} journalled {run.images():,} row images, not {images:,}")
    (takeover,) = track.footers(head, head + 1)
    return replace(meter.usage, seconds=run.written_at() - takeover.time)
