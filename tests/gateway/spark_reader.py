"""Spark's Kafka source, apart from the tests' own session. Answers each line with the ids so far."""

import json
import sys

from pyspark.sql import SparkSession


def main(address, class_path, folder):
    settings = {
        "spark.master": "local[1]",
        "spark.driver.host": "127.0.0.1",
        "spark.driver.bindAddress": "127.0.0.1",
        "spark.driver.extraClassPath": class_path,
        "spark.driver.extraJavaOptions": "-XX:TieredStopAtLevel=1",
        "spark.ui.enabled": "false",
        "spark.ui.showConsoleProgress": "false",
        "spark.sql.codegen.wholeStage": "false",
    }
    spark = SparkSession.builder.config(map=settings).getOrCreate()
    options = {
        "kafka.bootstrap.servers": address,
        "subscribePattern": "main.*",
        "startingOffsets": "earliest",
    }
    identity = "int(get_json_object(string(value), '$.id')) AS id"
    stream = spark.readStream.format("kafka").options(**options, maxOffsetsPerTrigger=9).load()
    writer = stream.selectExpr(identity).writeStream.format("memory").queryName("seen")
    query = writer.option("checkpointLocation", folder).start()
    for order in sys.stdin:
        if order.strip() == "batch":
            rows = spark.read.format("kafka").options(**options).load().selectExpr(identity)
        else:
            query.processAllAvailable()
            rows = spark.table("seen")
        print(json.dumps(sorted(row.id for row in rows.collect())), flush=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
