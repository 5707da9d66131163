"""A plain Spark session. Its settings are JSON, and so is each line of input: statements to run at once."""

from __future__ import annotations

import json
import sys
from concurrent.futures import ThreadPoolExecutor

from pyspark.sql import SparkSession

if __name__ == "__main__":
    spark = SparkSession.builder.config(map=json.loads(sys.argv[1])).getOrCreate()
    with ThreadPoolExecutor(spark.sparkContext.defaultParallelism) as threads:
        for line in sys.stdin:
            list(threads.map(lambda statement: spark.sql(statement).collect(), json.loads(line)))
            print("done", flush=True)
