"""python -m tests.pipeline.record_shop: keep all that a whole pipeline of this format stores.

It has a base, a view, a shaped sink, a sink of messages and both lakes. Iceberg names files by full path, so
it is recorded in a folder of a known name, which `unpack` swaps for another of the same length.
"""

import shutil
import sys
import tempfile
import time
from contextlib import contextmanager
from pathlib import Path
from unittest.mock import patch

import tailrace
from tailrace.config import SparkSpec
from tailrace.journal.records import FORMAT
from tailrace.pipeline.session import spark_session
from tailrace.retention import compactor
from tailrace.sandbox.mysql import MySqlServer
from tests.command import tailrace as command
from tests.pipeline.record_release import RELEASES

DATABASE = "released"
_RECORDED = Path("/tmp/tailrace-recorded")
FIRST = (
    f"CREATE DATABASE {DATABASE}",
    f"USE {DATABASE}",
    "CREATE TABLE orders (id INT PRIMARY KEY, customer VARCHAR(9), total DECIMAL(9,2), placed DATETIME(3))",
    "INSERT INTO orders VALUES (1, 'ada', 1.5, '2026-01-02 03:04:05.678')",
    "INSERT INTO orders VALUES (2, 'ada', 2, NULL), (3, 'bo', 3, NULL)",
)
SECOND = ("UPDATE orders SET total = 20 WHERE id = 2", "INSERT INTO orders VALUES (4, 'zoë', 4, NULL)")
THIRD = (
    "DELETE FROM orders WHERE id = 3",
    "ALTER TABLE orders ADD note JSON",
    "UPDATE orders SET note = '[1]' WHERE id = 1",
)


def pipeline(spark, folder, server, **more):
    shape = {"table": "orders", "filter": "total > 1.75", "projection": "id, total * 2 AS twice"}
    sinks = {
        "delta": f"delta:{folder}/delta",
        "iceberg": f"iceberg:{folder}/iceberg",
        "shaped": {"url": f"delta:{folder}/shaped", "tables": ["orders"], "transform": [shape]},
        "files": {"url": f"files:{folder}/files", "format": "flat", "every": "1s"},
    }
    views = {"sales.totals": "SELECT customer, sum(total) AS total FROM orders GROUP BY customer"}
    source = server.url(DATABASE)
    return tailrace.Pipeline(
        spark, journal=folder / "journal", source=source, sinks=sinks, views=views, **more
    )


def tail(folder):
    return command(folder, "tail", "orders", "--from-start", "--no-follow", "--journal", "journal").stdout


@contextmanager
def unpack(version):
    with tempfile.TemporaryDirectory(prefix="tailrace-", dir=_RECORDED.parent) as name:
        assert len(name) == len(str(_RECORDED))
        shutil.unpack_archive(RELEASES / f"shop-{version}.zip", name)
        for path in (path for path in Path(name).rglob("*") if path.suffix in (".json", ".avro")):
            path.write_bytes(path.read_bytes().replace(bytes(_RECORDED), name.encode()))
        yield Path(name)


def _record(spark, server):
    for statements in FIRST, SECOND:
        server.run(*[f"USE {DATABASE}"] * (statements is not FIRST), *statements)
        pipeline(spark, _RECORDED, server).run_once()
    time.sleep(compactor.LEAST_SECONDS + 1)
    with patch.object(compactor, "LEAST_BYTES", 0):
        pipeline(spark, _RECORDED, server, retention={"history": "10s"}).run_once()
    server.run(f"USE {DATABASE}", *THIRD)
    pipeline(spark, _RECORDED, server).run_once()
    (_RECORDED / "tail.jsonl").write_text(tail(_RECORDED))
    for passing in ("leases", "tasks", "spark", "tmp"):
        shutil.rmtree(_RECORDED / "journal" / passing, ignore_errors=True)


def main():
    archive = RELEASES / f"shop-{FORMAT}.zip"
    if archive.exists():
        return f"{archive} exists. Remove it only if its format was never released."
    _RECORDED.mkdir()
    try:
        with (
            tempfile.TemporaryDirectory() as logs,
            MySqlServer("8.4") as server,
            spark_session(SparkSpec(), Path(logs, "spark.log"), capture_tasks=2) as spark,
        ):
            _record(spark, server)
        shutil.make_archive(archive.with_suffix(""), "zip", _RECORDED)
    finally:
        shutil.rmtree(_RECORDED)
    return 0


if __name__ == "__main__":
    sys.exit(main())
