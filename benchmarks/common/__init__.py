"""What benchmarks share. A benchmark is a module beside this package with `run(bench) -> Iterable[Table]`."""

from __future__ import annotations

import sys
import time
from dataclasses import dataclass
from pathlib import Path

from tailrace.model.errors import TailraceError


class Failed(TailraceError):
    """A contender broke down or gave a wrong result, so it has no figure."""


@dataclass(frozen=True)
class Bench:
    scale: float
    folder: Path  # empty at first, and removed afterwards

    def scaled(self, count: int, multiple: int = 1) -> int:
        """`count` at this run's scale, as a positive multiple of `multiple`."""
        return max(1, round(count * self.scale / multiple)) * multiple


def say(text: str) -> None:
    """Progress. Standard output is kept for the report."""
    print(time.strftime("%H:%M:%S"), text, file=sys.stderr, flush=True)
