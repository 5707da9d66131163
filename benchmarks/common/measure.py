"""Wall time, CPU time and peak resident memory of a process and all its descendants."""

from __future__ import annotations

import re
import threading
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Self

import psutil

_SAMPLE_SECONDS = 0.2


@dataclass(frozen=True)
class Usage:
    seconds: float
    cpu: float  # user and system seconds
    peak: int  # resident bytes


def median(usages: Sequence[Usage]) -> Usage:
    """The one of median time, with the highest peak of all."""
    middle = sorted(usages, key=lambda usage: usage.seconds)[len(usages) // 2]
    return replace(middle, peak=max(usage.peak for usage in usages))


class Meter:
    """Measures while entered, and then has `usage`.

    The peak is the highest sampled sum over the tree, or the kernel's exact mark for any one process if
    that is higher. A process that ends meanwhile loses the CPU time since its last sample.
    """

    usage: Usage

    def __init__(self, pid: int, descendants: bool = True) -> None:
        self._root, self._descendants = psutil.Process(pid), descendants
        self._cpu = {self._root: 0.0}  # remembers orphans, which no search of the tree would find
        self._peak = 0
        self._over = threading.Event()
        self._sampler = threading.Thread(target=self._keep_sampling, daemon=True)

    def __enter__(self) -> Self:
        self._started = time.perf_counter()
        self._sample()
        self._earlier, self._peak = sum(self._cpu.values()), 0
        for process in self._cpu:
            with suppress(OSError):  # resets the kernel's mark, on Linux
                Path(f"/proc/{process.pid}/clear_refs").write_text("5")
        self._sampler.start()
        return self

    def __exit__(self, *_: object) -> None:
        seconds = time.perf_counter() - self._started
        self._over.set()
        self._sampler.join()
        self._sample()
        self.usage = Usage(seconds, sum(self._cpu.values()) - self._earlier, self._peak)

    def _keep_sampling(self) -> None:
        while not self._over.wait(_SAMPLE_SECONDS):
            self._sample()

    def _sample(self) -> None:
        resident = self._read(self._root)  # first, for the search takes some milliseconds
        with suppress(psutil.Error):
            for child in self._root.children(recursive=True) if self._descendants else ():
                self._cpu.setdefault(child, 0.0)
        resident += sum(self._read(process) for process in self._cpu if process is not self._root)
        self._peak = max(self._peak, resident)

    def _read(self, process: psutil.Process) -> int:
        with suppress(psutil.Error):
            if process.is_running():  # and not another with the same id
                times = process.cpu_times()
                self._cpu[process] = times.user + times.system
                self._peak = max(self._peak, _high_water_mark(process.pid))
                return int(process.memory_info().rss)
        return 0


def _high_water_mark(pid: int) -> int:
    with suppress(OSError):
        if found := re.search(r"VmHWM:\s*(\d+) kB", Path(f"/proc/{pid}/status").read_text()):
            return int(found[1]) * 1024
    return 0
