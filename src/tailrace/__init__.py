"""Change data capture on Spark."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module

__all__ = ["main"]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and give its exit code.

    It uses this thread's active SparkSession, if there is one, and leaves it running.
    """
    code: int = import_module("tailrace.cli").main(arguments)  # late, as every module imports this one
    return code
