"""Spark with the Delta and Iceberg jars, in a process apart from the tests' own session."""

import json
import os
import subprocess
import sys
from pathlib import Path

import pyarrow as pa

from tailrace.sandbox.java import ensure_java
from tailrace.sandbox.maven import jars

COORDINATES = (
    "io.delta:delta-spark_4.1_2.13:4.4.1",
    "org.apache.iceberg:iceberg-spark-runtime-4.1_2.13:1.12.0",
)


class JarSpark:
    """Its catalog `ice` is the Iceberg lake in `folder`."""

    def __init__(self, folder, warehouse):
        ensure_java()
        # Spark has its own versions of the rest.
        wanted = [
            str(jar) for jar in jars(*COORDINATES) if jar.name.startswith(("delta", "iceberg", "unity"))
        ]
        self._result = Path(folder) / "result.arrow"
        with open(Path(folder) / "spark.log", "w") as log:
            self._process = subprocess.Popen(
                [sys.executable, "-P", __file__, os.pathsep.join(wanted), str(warehouse), str(self._result)],
                stdin=subprocess.PIPE,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                cwd=folder,
                env={name: value for name, value in os.environ.items() if not name.startswith("PYSPARK_")},
            )

    def sql(self, statement):
        print(json.dumps(statement), file=self._process.stdin, flush=True)
        for line in self._process.stdout:
            if line.startswith("answer "):
                error = json.loads(line.removeprefix("answer "))
                assert not error, error
                return pa.ipc.open_stream(self._result.read_bytes()).read_all()
        raise AssertionError("Spark has stopped: see spark.log")

    def close(self):
        self._process.communicate(timeout=60)


def serve(class_path, warehouse, result):
    from pyspark.sql import SparkSession

    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": class_path,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1 -XX:ReservedCodeCacheSize=256m",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.session.timeZone": "UTC",
        "spark.sql.shuffle.partitions": "1",
        # The tables are tiny, so planning and compiling would be most of the time.
        "spark.sql.codegen.wholeStage": "false",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.adaptive.enabled": "false",
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.maxPlanStringLength": "100",
        "spark.databricks.delta.writeChecksumFile.enabled": "false",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hadoop",
        "spark.sql.catalog.ice.cache-enabled": "false",
        "spark.sql.catalog.ice.warehouse": warehouse,
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    for line in sys.stdin:
        error = None
        try:
            frame = spark.sql(json.loads(line))
            table = frame.toArrow() if json.loads(line).startswith("SELECT") else pa.table({})
            with pa.ipc.new_stream(result, table.schema) as writer:
                writer.write_table(table)
        except Exception as failure:
            error = str(failure)[:2000]
        print("answer", json.dumps(error), flush=True)
    spark.stop()


if __name__ == "__main__":
    serve(*sys.argv[1:])
