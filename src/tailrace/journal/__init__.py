"""The folder that holds every change and all of Tailrace's state. docs/journal.md has its format."""

from tailrace.journal.root import Journal

__all__ = ["Journal"]
