"""Results as Markdown."""

from __future__ import annotations

import math
import os
import platform
import re
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from importlib.metadata import version
from pathlib import Path

import psutil

from benchmarks.common.measure import Usage

MB = 1_000_000


@dataclass(frozen=True)
class Row:
    workload: str
    contender: str
    count: int  # of the table's unit; 0 where a rate would mean nothing
    usage: Usage
    peer: Row | None = None  # the ratio is this row's rate over the peer's
    least_ratio: float | None = None
    most_memory: int | None = None  # bytes
    most_seconds: float | None = None
    most_times: float | None = None  # of the peer's seconds. The ratio is then one of times

    @property
    def rate(self) -> float:
        return self.count / self.usage.seconds

    @property
    def ratio(self) -> float | None:
        if self.peer and self.most_times is not None:
            return self.usage.seconds / self.peer.usage.seconds
        return self.rate / self.peer.rate if self.peer else None

    def targets(self) -> dict[str, bool]:
        targets = {}
        if self.least_ratio is not None:
            targets[f"{self.least_ratio:g}x"] = self.ratio is not None and self.ratio >= self.least_ratio
        if self.most_times is not None:
            targets[f"at most {self.most_times:g}x"] = (
                self.ratio is not None and self.ratio <= self.most_times
            )
        if self.most_seconds is not None:
            targets[f"under {self.most_seconds:g} s"] = self.usage.seconds < self.most_seconds
        if self.most_memory is not None:
            targets[f"under {self.most_memory // MB} MB"] = self.usage.peak < self.most_memory
        return targets

    def cells(self) -> list[str]:
        targets = self.targets()
        rounded = (
            math.floor if self.most_times is None else math.ceil
        )  # so that a miss never reads as the target
        return [
            self.workload,
            self.contender,
            f"{self.usage.seconds:.2f}",
            f"{self.rate:,.0f}" if self.count else "",
            f"{self.usage.cpu:.1f}",
            f"{self.usage.peak / MB:,.0f}",
            "" if self.ratio is None else f"{rounded(self.ratio * 10) / 10}x",
            ", ".join(targets),
            ", ".join("yes" if met else "**no**" for met in targets.values()),
        ]


@dataclass
class Table:
    title: str
    note: str = ""  # versions, and what a reader must know to judge the figures
    unit: str = "Changes"
    rows: list[Row] = field(default_factory=list)

    @property
    def met(self) -> bool:
        return all(all(row.targets().values()) for row in self.rows)

    def __str__(self) -> str:
        head = ["Workload", "Contender", "Seconds", f"{self.unit}/s", "CPU s", "Peak MB", "Ratio"]
        lines = [
            _line([*head, "Target", "Met"]),
            "|---|---|--:|--:|--:|--:|--:|---|---|",
            *(_line(row.cells()) for row in self.rows),
        ]
        return "\n\n".join(filter(None, [f"### {self.title}", "\n".join(lines), self.note]))


def machine() -> str:
    processor = platform.machine()
    with suppress(OSError):
        if named := re.search(r"model name\s*: (.+)", Path("/proc/cpuinfo").read_text()):
            processor = named[1]
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    packages = ", ".join(f"{name} {version(name)}" for name in ("tailrace", "pyspark", "pyarrow"))
    return (
        f"{cores} cores of {processor}, shared with the database; "
        f"{psutil.virtual_memory().total / 2**30:.0f} GiB; {platform.system()}; "
        f"load {os.getloadavg()[0]:.1f} at the start. Python {platform.python_version()}, {packages}."
    )


def _line(cells: Sequence[str]) -> str:
    return f"| {' | '.join(cells)} |"
