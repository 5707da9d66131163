"""A contender in a process of its own, which takes orders on standard input and answers in lines."""

from __future__ import annotations

import queue
import subprocess
import threading
from collections.abc import Sequence
from contextlib import suppress
from pathlib import Path
from typing import Self

import psutil

from benchmarks.common import Failed

_ROOT = Path(__file__).parents[2]  # so that `python -m benchmarks...` is found


class Child:
    """Runs while entered. Its standard error, and all output that is no answer, go to `log`."""

    def __init__(self, name: str, command: Sequence[str | Path], log: Path) -> None:
        self.name = name
        self._command = command
        self._log = log
        self._lines: queue.Queue[str | None] = queue.Queue()

    def __enter__(self) -> Self:
        with self._log.open("ab") as log:
            self._process = subprocess.Popen(
                self._command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, stderr=log, text=True, cwd=_ROOT
            )
        self.pid = self._process.pid
        threading.Thread(target=self._listen, daemon=True).start()
        return self

    def __exit__(self, *_: object) -> None:
        if self._process.poll() is None:
            root = psutil.Process(self.pid)
            for process in [root, *root.children(recursive=True)]:
                with suppress(psutil.Error):
                    process.kill()
        self._process.wait()

    def tell(self, *words: object) -> None:
        try:
            print(*words, file=self._process.stdin, flush=True)
        except BrokenPipeError:
            raise self.failure("has stopped") from None

    def heard(self, word: str, seconds: float) -> list[str] | None:
        """The rest of the next line that starts with `word`, or None after `seconds` of silence."""
        with suppress(queue.Empty):
            while (line := self._lines.get(timeout=seconds)) is not None:
                if line.split()[:1] == [word]:
                    return line.split()[1:]
                with self._log.open("a") as log:
                    log.write(line)
            raise self.failure("has stopped")
        return None

    def expect(self, word: str, seconds: float = 1800) -> list[str]:
        if (answer := self.heard(word, seconds)) is None:
            raise self.failure(f"did not say '{word}' within {seconds:g} seconds")
        return answer

    def finish(self) -> None:
        """Wait for a process that ends by itself, and must end well."""
        if code := self._process.wait():
            raise self.failure(f"ended with code {code}")

    def failure(self, what: str) -> Failed:
        lines = [line for line in self._log.read_text(errors="replace").splitlines() if line[:1] != "\t"]
        return Failed(f"{self.name} {what}", f"Its log ends: {' / '.join(lines[-8:])[-1500:]}")

    def _listen(self) -> None:
        assert self._process.stdout is not None
        for line in self._process.stdout:
            self._lines.put(line)
        self._lines.put(None)
