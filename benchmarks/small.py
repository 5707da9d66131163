"""One transaction that touches many small tables, beside one Spark MERGE for each."""

from __future__ import annotations

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from benchmarks.common import Bench, Failed, lakes, say
from benchmarks.common.measure import Meter, Usage, median
from benchmarks.common.orders import DATABASE, NAMES, TABLE, Orders, orders
from benchmarks.common.plain_spark import MERGES, VERSIONS, PlainSpark
from benchmarks.common.report import Row, Table
from benchmarks.common.running import LakeRun

_ROWS, _ROUNDS, _PEERS_WARM_UP = 1000, 4, 10
_IMAGES = 15  # of 4 inserts, 5 updates and a delete


def run(bench: Bench) -> Iterator[Table]:
    tables = [f"t{number}" for number in range(bench.scaled(200))]
    label, rows = f"10 changes to each of {len(tables)} tables of {_ROWS:,} rows", []
    with orders() as shop, PlainSpark(bench.folder / "spark") as spark:
        shop.insert(2, _ROWS)
        for kind in lakes.FORMATS:
            say(f"small: {kind}")
            pipeline = LakeRun(bench.folder / kind, kind, url=shop.url, tables=["t*"])
            usage = _ours(pipeline, shop, tables)
            peer = Row(label, MERGES[kind], len(tables), _theirs(spark, kind, pipeline.lake.parent, tables))
            for table in tables:
                mine = lakes.hashed(kind, pipeline.lake / DATABASE / table)
                if mine != lakes.hashed(kind, spark.path(kind, table)):
                    raise Failed(f"The contenders' tables {table} differ")
            lakes.Expected(shop.tally(tables[-1])).verify(
                pipeline.name, kind, pipeline.lake / DATABASE / tables[-1]
            )
            rows += [Row(label, pipeline.name, len(tables), usage, peer, least_ratio=10), peer]
    yield Table("Many small tables in one batch", f"{shop.version}. {VERSIONS}.", "Tables", rows)


def _ours(pipeline: LakeRun, shop: Orders, tables: list[str]) -> Usage:
    """The median of the rounds but the first. Leaves the last one's table and changes as Parquet."""
    for table in tables:
        creation = f"CREATE TABLE {table} (PRIMARY KEY (id)) SELECT * FROM {TABLE} WHERE id <= {_ROWS}"
        shop.run(f"DROP TABLE IF EXISTS {table}", creation)
    images, usages = len(tables) * _ROWS, []
    with pipeline:
        pipeline.await_images(images)
        for number in range(_ROUNDS):
            _export(pipeline, tables[0], "before")
            with Meter(pipeline.pid) as meter:
                shop.run("BEGIN", *(sql for table in tables for sql in _changes(table, number)), "COMMIT")
                captured = pipeline.await_images(images := images + len(tables) * _IMAGES)
            usages.append(replace(meter.usage, seconds=pipeline.written_at() - captured))
    _export(pipeline, tables[0], "after")
    return median(usages[1:])


def _changes(table: str, number: int) -> list[str]:
    new = _ROWS + 4 * number
    return [
        f"INSERT INTO {table} SELECT * FROM {TABLE} WHERE id > {new} AND id <= {new + 4}",
        f"UPDATE {table} SET total = total + 1 WHERE id <= {_ROWS} AND id % {_ROWS // 5} = {number}",
        f"DELETE FROM {table} WHERE id = {_ROWS // 2 + number}",
    ]


def _export(pipeline: LakeRun, table: str, name: str) -> None:
    with lakes.connect() as duck:
        rows = duck.sql(f"FROM {pipeline.lake.name}_scan(?)", params=[str(pipeline.lake / DATABASE / table)])
        rows.write_parquet(str(pipeline.lake.parent / f"{name}.parquet"))


def _theirs(spark: PlainSpark, kind: str, folder: Path, tables: list[str]) -> Usage:
    """The last round. Its changes are in memory, and as many MERGEs run at a time as there are cores."""
    before, after = (f"parquet.`{folder / name}.parquet`" for name in ("before", "after"))
    spark.run(
        f"""CACHE TABLE {kind}_batch AS SELECT /*+ COALESCE(1) */ * FROM (
        SELECT *, false AS deleted FROM (SELECT * FROM {after} EXCEPT SELECT * FROM {before}) UNION ALL
        SELECT *, true FROM {before} WHERE id NOT IN (SELECT id FROM {after}))"""
    )
    for some in [f"warm{number}" for number in range(_PEERS_WARM_UP)], tables:
        spark.run(*(spark.create(kind, table, f"SELECT * FROM {before}") for table in some))
        usage = spark.run(*(spark.merge(kind, table, f"TABLE {kind}_batch", NAMES) for table in some))
    return usage
