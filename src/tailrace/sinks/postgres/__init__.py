"""PostgreSQL as a destination: every table of a plan changes in one transaction."""

from tailrace.sinks.postgres.sink import PostgresSink

__all__ = ["PostgresSink"]
