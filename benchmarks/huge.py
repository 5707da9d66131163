"""One MySQL transaction of 5 GB into the journal, in little memory."""

from __future__ import annotations

from collections.abc import Iterator

from benchmarks.common import Bench, say
from benchmarks.common.orders import TABLE, orders
from benchmarks.common.ours import Capture
from benchmarks.common.report import MB, Row, Table


def run(bench: Bench) -> Iterator[Table]:
    # BLACKHOLE logs rows as any engine does, and saves the minutes that storing them would take.
    with orders("BLACKHOLE") as shop, Capture(bench.folder, shop.url, TABLE) as ours:
        say("huge: writing the transaction")
        before = sum(shop.log_files().values())
        made = shop.one_transaction(bench.scaled(5000))
        size = sum(shop.log_files().values()) - before
        say("huge: capturing")
        label = f"{made.changes:,} inserts, {size / 1e9:.2f} GB of log"
        row = Row(label, ours.name, made.changes, ours.read(made), most_memory=300 * MB)
    yield Table("One huge transaction", f"{shop.version}.", rows=[row])
