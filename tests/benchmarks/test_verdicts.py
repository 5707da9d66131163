"""What could make a benchmark mislead without anyone noticing."""

import subprocess
import sys
import zlib
from datetime import datetime
from decimal import Decimal

import pyarrow as pa
import pytest
from deltalake import write_deltalake

from benchmarks.common import Failed
from benchmarks.common.measure import Meter, Usage
from benchmarks.common.report import MB, Row, Table
from benchmarks.common.tally import checksum
from benchmarks.merge.data import Data


def test_a_checksum_is_of_the_text_that_a_database_gives():
    row = {
        "id": 7,
        "total": Decimal("1.50"),
        "weight": 2.125,
        "at": datetime(1970, 1, 1, 0, 0, 1),
        "note": "a",
    }
    assert checksum(pa.Table.from_pylist([row, row])) == 2 * zlib.crc32(b"7|1.50|2.125|1000000|a")


def test_a_lake_with_one_wrong_value_or_two_swapped_ones_fails(tmp_path):
    data = Data(rows=100, changes=10, batches=2)
    base = pa.concat_tables(data.base())
    rows = {row["id"]: row for row in base.to_pylist()}
    for batch in data.batches:
        for image in batch.to_pylist():
            if image.pop("op") > 0:
                rows[image["id"]] = image
            else:
                del rows[image["id"]]

    def verify(content):
        write_deltalake(tmp_path / "lake", pa.Table.from_pylist(content, base.schema), mode="overwrite")
        data.verify("it", "delta", tmp_path / "lake", 2)

    a, b, *rest = rows.values()
    verify([a, b, *rest])
    for wrong in [a | {"note": "x"}, b], [a | {"note": b["note"]}, b | {"note": a["note"]}], [a, a], [a]:
        with pytest.raises(Failed, match="wrong result"):
            verify(wrong + rest)


def test_a_near_miss_is_shown_as_a_miss():
    peer = Row("w", "peer", 100, Usage(9.99, 0, 0))
    row = Row("w", "ours", 100, Usage(1, 0, 299 * MB), peer, least_ratio=10, most_memory=300 * MB)
    assert row.cells()[-3:] == ["9.9x", "10x, under 300 MB", "**no**, yes"]
    assert not Table("t", rows=[row, peer]).met


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux keeps a peak that can be reset")
def test_a_meter_sees_a_grandchild_and_a_peak_between_samples():
    work = """
import time
print(flush=True); input()
b'x' * 100_000_000
while time.process_time() < 0.3: pass
print(flush=True); input()
"""
    parent = "import subprocess, sys; subprocess.run([sys.executable, '-c', sys.argv[1]])"
    command = [sys.executable, "-c", parent, work]
    with subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True) as process:
        process.stdout.readline()
        with Meter(process.pid) as meter:
            print(file=process.stdin, flush=True)
            process.stdout.readline()
        process.communicate("\n")
    assert meter.usage.peak > 100 * MB
    assert meter.usage.cpu > 0.15
