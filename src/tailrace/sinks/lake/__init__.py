"""Delta and Iceberg tables, written with pyarrow by one algorithm. See docs/lakes.md."""

from tailrace.sinks.lake.kinds import DeltaSink, IcebergSink

__all__ = ["DeltaSink", "IcebergSink"]
