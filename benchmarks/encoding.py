"""MySQL's changes as Debezium's JSON, by Tailrace and by Debezium."""

from __future__ import annotations

import json
import sys
import time
import zlib
from collections import Counter
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

import pyarrow as pa

from benchmarks.capture import debezium
from benchmarks.common import Bench, say
from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.orders import TABLE, orders
from benchmarks.common.ours import Capture
from benchmarks.common.report import Row, Table
from benchmarks.common.tally import Tally, verify
from tailrace.formats.encoder import Encoder
from tailrace.journal import Journal
from tailrace.journal.stretches import Stretches
from tailrace.journal.track import Track
from tailrace.model.style import Style

_STYLE = Style(tombstones=False, schema_topic=False, decimals="string")  # as the peer is set
_ENCODING = "Tailrace, journal to JSON"
_BOTH = "Tailrace, log to journal and then to JSON"


def run(bench: Bench) -> Iterator[Table]:
    journal = bench.folder / "journal"
    with (
        orders() as shop,
        debezium(bench.folder, shop) as peer,
        Capture(bench.folder, shop.url, TABLE) as capture,
        Child(_ENCODING, [sys.executable, "-m", __name__, journal], bench.folder / "encoding.log") as child,
    ):
        track = Track(Journal.open(journal), "main")
        table = Table("Debezium's JSON", f"{shop.version}. Ratios are to Debezium, from the log to JSON.")
        workloads = {
            "": lambda: shop.insert(bench.scaled(100), 1000),
            "inserts, 1,000 a transaction": lambda: shop.insert(bench.scaled(1000), 1000),
            "inserts, one a transaction": lambda: shop.insert(bench.scaled(300_000), 1),
            "mixed, 100 a transaction": lambda: shop.mix(bench.scaled(5000), 100),
        }
        for name, generate in workloads.items():
            say(f"encoding: {name or 'warming up'}")
            start, made = track.head(), generate()
            captured = capture.read(made)
            with Meter(child.pid) as meter:
                child.tell(start)
                seconds = float(*child.expect("done"))
            verify(_ENCODING, sum(map(_tally, _values(track, start)), Tally()), made)
            label, count, encoded = (
                f"{made.changes:,} {name}",
                made.changes,
                replace(meter.usage, seconds=seconds),
            )
            theirs = Row(label, peer.name, count, peer.read(made))
            both = Usage(
                captured.seconds + encoded.seconds, captured.cpu + encoded.cpu, captured.peak + encoded.peak
            )
            if name:
                table.rows += [
                    Row(label, _ENCODING, count, encoded, theirs, least_ratio=5),
                    Row(label, _BOTH, count, both, theirs),
                    theirs,
                ]
    yield table


def _values(track: Track, start: int) -> Iterator[pa.ChunkedArray]:
    encoder = Encoder(_STYLE)
    for footer in track.footers(start, track.head()):
        for stretch in Stretches(track, footer):
            yield encoder.encode(stretch).records["value"]


def _tally(values: pa.ChunkedArray) -> Tally:
    ops, checksum = Counter[str](), 0
    for value in values:
        message = json.loads(value.as_py())
        ops[message["op"]] += 1
        for sign, row in ((-1, message["before"]), (1, message["after"])):
            checksum += sign * zlib.crc32("|".join(map(str, row.values())).encode()) if row else 0
    return Tally(ops["c"], ops["u"], ops["d"], checksum)


def _encode_on_request(journal: Path) -> None:
    """For each segment's number on standard input, encodes all that follows it, and discards that."""
    track = Track(Journal.open(journal), "main")
    for line in sys.stdin:
        started = time.perf_counter()
        for _ in _values(track, int(line)):
            pass
        print("done", time.perf_counter() - started, flush=True)


if __name__ == "__main__":
    _encode_on_request(Path(sys.argv[1]))
