"""From a database to a lake, beside the usual stack: Spark's JDBC reader, then Debezium, Kafka and MERGE."""

from __future__ import annotations

import shutil
from collections.abc import Iterator
from pathlib import Path

from benchmarks.capture import debezium
from benchmarks.common import Bench, say
from benchmarks.common.lakes import FORMATS, Expected
from benchmarks.common.orders import DATABASE, TABLE, orders
from benchmarks.common.plain_spark import VERSIONS, PlainSpark
from benchmarks.common.postgres_orders import postgres_orders
from benchmarks.common.report import Row, Table
from benchmarks.stack import ours, theirs
from benchmarks.stack.sources import WARM, Source, of_mysql, of_postgres


def run(bench: Bench) -> Iterator[Table]:
    thousands, warm = bench.scaled(10_000), bench.scaled(100)
    snapshots = Table("Snapshot to a lake", unit="Rows")
    with orders() as shop, PlainSpark(bench.folder / "spark") as spark:
        say("stack: filling MySQL")
        shop.insert(thousands - warm, 1000)
        with debezium(bench.folder, shop) as connector, theirs.Stack(connector, spark) as stack:
            stack.send(shop.insert(warm, 1000), WARM)
            source = of_mysql(shop, warm * 1000)
            snapshots.rows += _snapshots(bench.folder, source, spark)
            say("stack: changing the table")
            made = shop.mix(bench.scaled(2000), 1000)
            label = f"{made.changes:,} mixed changes on {source.content.inserts:,} rows"
            log = Table("Log to a lake", f"{shop.version}, {connector.name}, {theirs.KAFKA}. {VERSIONS}.")
            sending, expected = stack.send(made, TABLE), Expected(shop.content)
            log.rows.append(Row(label, "Debezium into Kafka", made.changes, sending))
            for kind in FORMATS:
                say(f"stack: the log to {kind}")
                stack.merge(kind, WARM)
                merging = stack.merge(kind, TABLE)
                name = f"the stack, {kind.title()}"
                expected.verify(name, kind, spark.path(kind, TABLE))
                peer = Row(label, name, made.changes, theirs.in_turn(sending, merging))
                pipeline = ours.pipeline(bench.folder, source, kind)
                usage = ours.follow(pipeline, shop, made)
                expected.verify(pipeline.name, kind, pipeline.lake / DATABASE / TABLE)
                log.rows += [
                    Row(label, f"Kafka into {kind.title()}", made.changes, merging),
                    peer,
                    Row(label, pipeline.name, made.changes, usage, peer, least_ratio=10),
                ]
    yield log
    shutil.rmtree(bench.folder / "spark")
    with postgres_orders() as other, PlainSpark(bench.folder / "spark") as spark:
        say("stack: filling PostgreSQL")
        source = of_postgres(other, other.insert(thousands, 1000), warm * 1000)
        snapshots.rows += _snapshots(bench.folder, source, spark)
    snapshots.note = f"{shop.version}, {other.version}. {VERSIONS}."
    yield snapshots


def _snapshots(folder: Path, source: Source, spark: PlainSpark) -> Iterator[Row]:
    count, expected = source.content.inserts, Expected(source.content)
    label = f"{count:,} rows from {source.name}"
    for kind in FORMATS:
        say(f"stack: {label} to {kind}")
        name = f"Spark's JDBC reader, {kind.title()}"
        peer = Row(label, name, count, theirs.snapshot(spark, source, kind))
        expected.verify(name, kind, spark.path(kind, TABLE))
        pipeline = ours.pipeline(folder, source, kind)
        usage = ours.snapshot(pipeline, source)
        expected.verify(pipeline.name, kind, pipeline.lake / source.namespace / TABLE)
        yield from (peer, Row(label, pipeline.name, count, usage, peer, least_ratio=3))
