"""The sink that writes through Spark's own SQL, to a Delta or Iceberg catalog that the session has."""

from tailrace.pipeline.catalog.sink import CatalogSink

__all__ = ["CatalogSink"]
