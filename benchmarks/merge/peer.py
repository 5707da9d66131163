"""Spark's side: MERGE in the modes that rewrite no data file, with Delta's or Iceberg's own jars."""

from __future__ import annotations

import json
import os
import sys
from pathlib import Path

from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from benchmarks.merge.data import COLUMNS, Data
from tailrace.model.changes import Op
from tailrace.pipeline.session import cores
from tailrace.sandbox.java import ensure_java
from tailrace.sandbox.maven import jars

NAMES = {"delta": "Spark MERGE, Delta, deletion vectors", "iceberg": "Spark MERGE, Iceberg, merge-on-read"}
_DELTA, _ICEBERG = "4.4.1", "1.12.0"
VERSIONS = f"the jars of Delta {_DELTA} and Iceberg {_ICEBERG}"

_PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true'",
    "iceberg": """'format-version' = '2', 'write.merge.mode' = 'merge-on-read',
        'write.parquet.compression-codec' = 'snappy'""",
}


def merge(kind: str, data: Data, folder: Path) -> tuple[Path, list[Usage]]:
    """The table's folder, and the time of each MERGE. Its batch is already reduced and in memory."""
    ensure_java()
    path = folder / "lake" / "shop" / "orders"
    table = f"delta.`{path}`" if kind == "delta" else "ice.shop.orders"
    command = [sys.executable, "-m", "benchmarks.common.sql", json.dumps(_settings(kind, folder))]
    usages = []
    with Child(NAMES[kind], command, folder / "spark.log") as child:

        def sql(statement: str) -> None:
            child.tell(json.dumps(statement))
            child.expect("done")

        sql(
            f"""CREATE TABLE {table} USING {kind} TBLPROPERTIES ({_PROPERTIES[kind]})
            AS SELECT * FROM parquet.`{data.base}`"""
        )
        for number, batch in enumerate(data.batches):
            sql(f"CACHE TABLE batch{number} AS SELECT * FROM parquet.`{batch}` WHERE op != {Op.BEFORE:d}")
            with Meter(child.pid) as meter:
                sql(
                    f"""MERGE INTO {table} old USING batch{number} new ON old.id = new.id
                    WHEN MATCHED AND new.op = {Op.DELETE:d} THEN DELETE
                    WHEN MATCHED THEN UPDATE SET *
                    WHEN NOT MATCHED AND new.op != {Op.DELETE:d} THEN INSERT ({COLUMNS})
                    VALUES ({", ".join(f"new.{name}" for name in COLUMNS.split(", "))})"""
                )
            usages.append(meter.usage)
    return path, usages


def _settings(kind: str, folder: Path) -> dict[str, object]:
    found = jars(
        f"io.delta:delta-spark_4.1_2.13:{_DELTA}",
        f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{_ICEBERG}",
    )
    # Spark has its own versions of the rest.
    wanted = [str(jar) for jar in found if jar.name.startswith(("delta", "iceberg", "unity"))]
    of_format = {
        "delta": {
            "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension",
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": cores(),
        },
        "iceberg": {
            "spark.sql.extensions": "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "hadoop",
            "spark.sql.catalog.ice.warehouse": str(folder / "lake"),
        },
    }
    return of_format[kind] | {
        "spark.master": f"local[{cores()}]",
        "spark.driver.memory": "8g",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": os.pathsep.join(wanted),
        "spark.local.dir": str(folder),
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.shuffle.partitions": cores(),
        "spark.sql.warehouse.dir": str(folder / "warehouse"),
    }
