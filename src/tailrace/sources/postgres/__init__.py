"""PostgreSQL 14 to 18, read through logical decoding with pgoutput."""

from tailrace.sources.postgres.source import PostgresSource

__all__ = ["PostgresSource"]
