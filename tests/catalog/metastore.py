"""Settings for a Spark whose catalogs, Delta's and Iceberg's, share an embedded Hive metastore."""

import os

from tailrace.sandbox.maven import jars
from tests.sinks.lake.jar_spark import COORDINATES

CATALOGS = {"delta": "spark_catalog", "iceberg": "ice"}


def settings(folder, durable=True):
    """For `spark.conf`. A metastore that is not `durable` starts sooner, and ends with its JVM."""
    # Spark has its own versions of the other jars.
    wanted = [str(jar) for jar in jars(*COORDINATES) if jar.name.startswith(("delta", "iceberg", "unity"))]
    database = f"{folder}/metastore" if durable else "memory:metastore"
    return {
        "spark.driver.extraClassPath": os.pathsep.join(wanted),
        "spark.driver.extraJavaOptions": f"-Dderby.stream.error.file={folder}/derby.log"
        " -Dderby.system.durability=test -XX:ReservedCodeCacheSize=256m",
        "spark.sql.extensions": "io.delta.sql.DeltaSparkSessionExtension,"
        "org.apache.iceberg.spark.extensions.IcebergSparkSessionExtensions",
        "spark.sql.catalogImplementation": "hive",
        "spark.sql.warehouse.dir": f"{folder}/warehouse",
        "spark.hadoop.javax.jdo.option.ConnectionURL": f"jdbc:derby:{database};create=true",
        "spark.hadoop.hive.exec.scratchdir": f"{folder}/scratch",
        # Iceberg's client may be the first to open the database, which has no tables for Hive's locks.
        "spark.hadoop.datanucleus.schema.autoCreateAll": "true",
        "spark.hadoop.hive.metastore.schema.verification": "false",
        "spark.hadoop.iceberg.engine.hive.lock-enabled": "false",
        "spark.hadoop.hive.metastore.disallow.incompatible.col.type.changes": "false",
        "spark.sql.catalog.spark_catalog": "org.apache.spark.sql.delta.catalog.DeltaCatalog",
        "spark.sql.catalog.ice": "org.apache.iceberg.spark.SparkCatalog",
        "spark.sql.catalog.ice.type": "hive",
        "spark.sql.catalog.ice.cache-enabled": "false",  # so that a test sees the sink's commits at once
        "spark.sql.catalog.ice.warehouse": f"{folder}/warehouse",
        # The tables are tiny, so planning and compiling would be most of the time.
        "spark.sql.shuffle.partitions": "1",
        "spark.sql.codegen.factoryMode": "NO_CODEGEN",
        "spark.sql.constraintPropagation.enabled": "false",
        "spark.sql.ui.explainMode": "simple",
        "spark.sql.maxPlanStringLength": "100",
        "spark.sql.sources.parallelPartitionDiscovery.parallelism": "1",
        "spark.default.parallelism": "1",
        "spark.databricks.delta.snapshotPartitions": "1",
        "spark.databricks.delta.retentionDurationCheck.enabled": "false",
    }
