"""Change data capture on Spark."""

from __future__ import annotations

from collections.abc import Sequence
from importlib import import_module
from typing import TYPE_CHECKING

__all__ = ["Change", "ChangeRefused", "Message", "Producer", "Transaction", "main"]

if TYPE_CHECKING:
    from tailrace.model.producer import Change, ChangeRefused, Message, Producer, Transaction
else:

    def __getattr__(name: str) -> object:
        if name not in __all__:
            raise AttributeError(f"module 'tailrace' has no attribute '{name}'")
        return getattr(import_module("tailrace.model.producer"), name)


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command, by default that of `sys.argv`, and give its exit code.

    It uses this thread's active SparkSession, if there is one, and leaves it running.
    """
    code: int = import_module("tailrace.cli").main(arguments)  # late, as every module imports this one
    return code
