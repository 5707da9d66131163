"""`tailrace run` with tenants merged into a Delta lake, watched through its journal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable
from pathlib import Path
from typing import Self

import yaml

from benchmarks.common.child import Child
from tailrace.journal import Journal
from tailrace.journal.board import States
from tailrace.journal.plans import Plans

NAME = "`tailrace run`"
_PATIENCE = 1800.0


class MergingRun:
    def __init__(self, folder: Path, url: str, tasks: int, bucket: str = "") -> None:
        """The journal and the lake are in the `bucket`, if one is given."""
        folder.mkdir(exist_ok=True)
        self.journal = Journal.open(f"{bucket or folder}/journal", create=True)
        self.lake = folder / "lake" / "saas"
        route = {"from": "tenant_{tenant}.{table}", "to": "saas.{table}"}
        config = {"journal": str(self.journal.store.root), "source": url, "spark": {"tasks": tasks}}
        config["sinks"] = {"lake": {"url": f"delta:{bucket or folder}/lake", "route": [route]}}
        (folder / "tailrace.yaml").write_text(yaml.safe_dump(config))
        command = [sys.executable, "-m", "tailrace", "run", "-c", str(folder / "tailrace.yaml")]
        self._log = folder / "run.log"
        self._child = Child(NAME, command, self._log)
        self._states, self._plans = States(self.journal), Plans(self.journal, "lake")

    def __enter__(self) -> Self:
        self.pid = self._child.__enter__().pid
        return self

    def await_standby(self) -> None:
        self._until(lambda: "stands by" in self._log.read_text())

    def __exit__(self, *_: object) -> None:
        self._child.__exit__()

    def await_images(self, count: int) -> float:
        """Until the lake has that many row images in all. Gives the time of the last segment before."""

        def images() -> int:
            self._states.refresh()
            return (
                sum(t.next_number for state in self._states.of.values() for t in state.tables.values()) // 2
            )

        self._until(lambda: images() >= count)
        captured = max(state.time for state in self._states.of.values())
        cut = {name: state.sequence for name, state in self._states.of.items()}
        self._until(lambda: self._plans.has_written(cut))
        return captured

    def await_table(self, track: str) -> None:
        """Until a partition has been read and the lake has it, whatever the others write meanwhile."""

        def head() -> int:
            self._states.refresh()
            state = self._states.of.get(track)
            return state.sequence if state and state.tables and not state.unsettled else 0

        self._until(head)
        cut = {track: head()}
        self._until(lambda: self._plans.has_written(cut))

    def _until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            self._child.heard("", 0.25)  # fails if it has stopped
            if time.monotonic() > deadline:
                raise self._child.failure(f"had not delivered everything after {_PATIENCE:g} seconds")
