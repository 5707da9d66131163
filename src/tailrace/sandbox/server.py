"""The life of a throwaway database server."""

from __future__ import annotations

import shutil
from abc import ABC, abstractmethod
from pathlib import Path
from typing import Self

from tailrace.sandbox import conda, process
from tailrace.sandbox.ports import free_port
from tailrace.sandbox.process import Process, Scratch


class Service(ABC):
    """Runs while entered. A start that fails half-way leaves nothing behind."""

    def __enter__(self) -> Self:
        try:
            self.start()
        except BaseException:
            self.close()
            raise
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    @abstractmethod
    def start(self) -> None: ...

    @abstractmethod
    def close(self) -> None: ...


class Server(Service):
    """One program with one data directory, kept in `folder` or else discarded when the context ends.

    The port and the data stay the same across `stop`, `kill` and `start`.
    """

    def __init__(self, name: str, folder: Path | None) -> None:
        self.port = free_port()
        self._name = name
        self._kept = Path(folder).absolute() if folder else None
        self._scratch: Scratch | None = None
        self._process: Process | None = None

    @property
    def folder(self) -> Path:
        return self._kept or self._scratch_folder()

    @property
    def data(self) -> Path:
        return self.folder / "data"

    @property
    def pid(self) -> int | None:
        return self._process.pid if self._process else None

    def start(self) -> None:
        if self._process and self._process.running:
            return
        self.kill()
        if not self.data.exists():
            self._copy(self._template())
        self._process = self._launch()
        self._process.wait_until(lambda: process.listening(self.port) and self._answers())

    def stop(self) -> None:
        """Shut down cleanly."""
        if self._process:
            self._process.stop()
            self._process = None

    def kill(self) -> None:
        """Crash."""
        if self._process:
            self._crash(self._process)
            self._process = None

    def close(self) -> None:
        """End the server and discard its data, unless that is in a folder of the caller's."""
        if self._kept:
            self.stop()
        self.kill()
        if self._scratch:
            self._scratch.remove()
            self._scratch = None

    def _template(self) -> Path:
        """A new data directory, to be copied."""
        return conda.cached("empty", lambda _: None)

    @abstractmethod
    def _launch(self) -> Process: ...

    @abstractmethod
    def _answers(self) -> bool: ...

    def _crash(self, running: Process) -> None:
        running.kill()

    def _scratch_folder(self) -> Path:
        self._scratch = self._scratch or Scratch(self._name)
        return self._scratch.path

    def _copy(self, template: Path) -> None:
        copy = self.folder / "data.partial"
        shutil.rmtree(copy, ignore_errors=True)
        shutil.copytree(template, copy)
        copy.chmod(0o700)  # PostgreSQL refuses any other
        process.hand_over(copy)
        copy.rename(self.data)
