"""A plain Spark session that runs the statements on standard input. They and its settings are JSON."""

from __future__ import annotations

import json
import sys

from pyspark.sql import SparkSession

if __name__ == "__main__":
    spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
    for line in sys.stdin:
        spark.sql(json.loads(line))
        print("done", flush=True)
