"""Spark finds data sources in modules named `pyspark_*`, so `format("tailrace")` needs no registration."""

from tailrace.pipeline.datasource import TailraceDataSource as DefaultSource

__all__ = ["DefaultSource"]
