"""The files that hold every change and all of Tailrace's state. docs/journal.md has their format."""

from tailrace.journal.root import Journal

__all__ = ["Journal"]
