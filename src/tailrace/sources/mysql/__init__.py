"""MySQL as a source."""

from tailrace.sources.mysql.source import MySqlSource

__all__ = ["MySqlSource"]
