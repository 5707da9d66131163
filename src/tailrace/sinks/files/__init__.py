"""An archive of changes, with a folder for each topic. See docs/files.md."""

from tailrace.sinks.files.sink import FilesSink

__all__ = ["FilesSink"]
