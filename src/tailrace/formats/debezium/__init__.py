"""The messages of Debezium 3.6. docs/formats.md lists where they differ on purpose."""

from tailrace.formats.debezium.messages import Format

__all__ = ["Format"]
