"""Spark as people use it: SQL, with the jars of Delta, Iceberg, Kafka and the JDBC drivers."""

from __future__ import annotations

import json
import os
import sys
from collections.abc import Sequence
from pathlib import Path
from typing import Self

import pyspark

from benchmarks.common.child import Child
from benchmarks.common.measure import Meter, Usage
from tailrace.pipeline.session import cores
from tailrace.sandbox.java import ensure_java
from tailrace.sandbox.maven import jars

_DELTA, _ICEBERG = "4.4.1", "1.12.0"
VERSIONS = f"Spark has the jars of Delta {_DELTA} and Iceberg {_ICEBERG}"
MERGES = {"delta": "Spark MERGE, Delta, deletion vectors", "iceberg": "Spark MERGE, Iceberg, merge-on-read"}

_JARS = (
    f"io.delta:delta-spark_4.1_2.13:{_DELTA}",
    f"org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:{_ICEBERG}",
    f"org.apache.spark:spark-sql-kafka-0-10_2.13:{pyspark.__version__}",
    "com.mysql:mysql-connector-j:9.4.0",
    "org.postgresql:postgresql:42.7.8",
)
# Spark has its own versions of the rest.
_LACKING = (
    "delta",
    "iceberg",
    "unity",
    "spark-sql-kafka",
    "spark-token",
    "kafka",
    "commons-pool2",
    "mysql",
    "post",
)
_PROPERTIES = {
    "delta": "'delta.enableDeletionVectors' = 'true'",
    "iceberg": """'format-version' = '2', 'write.merge.mode' = 'merge-on-read',
        'write.parquet.compression-codec' = 'snappy'""",
}


class PlainSpark:
    """One session, with a lake of each format, in the modes in which a MERGE rewrites no data file."""

    def __init__(self, folder: Path) -> None:
        ensure_java()
        folder.mkdir(exist_ok=True)
        self._folder = folder
        command = [sys.executable, "-m", "benchmarks.common.sql", json.dumps(self._settings())]
        self._child = Child("Spark", command, folder / "spark.log")

    def __enter__(self) -> Self:
        self._child.__enter__()
        return self

    def __exit__(self, *_: object) -> None:
        self._child.__exit__()

    def run(self, *statements: str) -> Usage:
        """As many at a time as there are cores."""
        with Meter(self._child.pid) as meter:
            self._child.tell(json.dumps(statements))
            self._child.expect("done")
        return meter.usage

    def path(self, kind: str, table: str) -> Path:
        return self._folder / kind / "shop" / table

    def create(self, kind: str, table: str, query: str) -> str:
        name, properties = self._name(kind, table), _PROPERTIES[kind]
        return f"CREATE TABLE {name} USING {kind} TBLPROPERTIES ({properties}) AS {query}"

    def merge(self, kind: str, table: str, changes: str, columns: Sequence[str]) -> str:
        """`changes` gives one row for each `id`, and says whether it is `deleted`."""
        return f"""MERGE INTO {self._name(kind, table)} old USING ({changes}) new ON old.id = new.id
            WHEN MATCHED AND new.deleted THEN DELETE
            WHEN MATCHED THEN UPDATE SET *
            WHEN NOT MATCHED AND NOT new.deleted THEN INSERT ({", ".join(columns)})
            VALUES ({", ".join(f"new.{name}" for name in columns)})"""

    def _name(self, kind: str, table: str) -> str:
        return f"delta.`{self.path(kind, table)}`" if kind == "delta" else f"ice.shop.{table}"

    def _settings(self) -> dict[str, object]:
        wanted = [str(jar) for jar in jars(*_JARS) if jar.name.startswith(_LACKING)]
        extensions = [
            "io.delta.sql.DeltaSparkSessionExtension",
            "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        ]
        return {
            "spark.sql.extensions": ",".join(extensions),
            "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
            "spark.databricks.delta.snapshotPartitions": 1,
            "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
            "spark.sql.catalog.ice.type": "hadoop",
            "spark.sql.catalog.ice.warehouse": str(self._folder / "iceberg"),
            "spark.master": f"local[{cores()}]",
            "spark.driver.memory": "8g",
            "spark.driver.defaultJavaOptions": "-XX:+UseParallelGC",
            "spark.driver.host": "127.0.0.1",
            "spark.driver.bindAddress": "127.0.0.1",
            "spark.driver.extraClassPath": os.pathsep.join(wanted),
            "spark.local.dir": str(self._folder),
            "spark.ui.enabled": "false",
            "spark.ui.showConsoleProgress": "false",
            "spark.sql.session.timeZone": "UTC",
            "spark.sql.shuffle.partitions": cores(),
            "spark.sql.warehouse.dir": str(self._folder / "warehouse"),
        }
