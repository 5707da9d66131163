"""`tailrace run` into a lake, watched through its journal."""

from __future__ import annotations

import sys
import time
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Self

import yaml

from benchmarks.common.child import Child
from tailrace.journal import Journal
from tailrace.journal.board import States
from tailrace.journal.plans import Plans

NAME = "`tailrace run`"
_PATIENCE = 1800.0


class Run:
    """`config` lacks only the journal, which is in the `bucket` if one is given. May be entered again."""

    def __init__(self, folder: Path, config: Mapping[str, Mapping | str], bucket: str = "") -> None:
        folder.mkdir(exist_ok=True)
        self.journal = Journal.open(f"{bucket or folder}/journal", create=True)
        self.file = folder / "tailrace.yaml"
        whole = {"journal": str(self.journal.store.root), "monitor": {"listen": "off"}, **config}
        self.file.write_text(yaml.safe_dump(whole))
        self._log = folder / "run.log"
        self._states = States(self.journal)
        self.plans = {sink: Plans(self.journal, sink) for sink in config["sinks"]}

    def __enter__(self) -> Self:
        self._child = Child(NAME, [sys.executable, "-m", "tailrace", "run", "-c", self.file], self._log)
        self.pid = self._child.__enter__().pid
        return self

    def __exit__(self, *_: object) -> None:
        self._child.__exit__()

    def await_standby(self) -> None:
        self.until(lambda: "stands by" in self._log.read_text())

    def images(self) -> int:
        """How many row images the journal has delivered."""
        self._states.refresh()
        return sum(t.next_number for state in self._states.of.values() for t in state.tables.values()) // 2

    def await_images(self, count: int) -> float:
        """Until the lakes have that many row images in all. Gives the time of the last segment before."""
        self.until(lambda: self.images() >= count)
        captured = max(state.time for state in self._states.of.values())
        self.await_cut({name: state.sequence for name, state in self._states.of.items()})
        return captured

    def await_table(self, track: str) -> None:
        """Until a partition has been read and the lake has it, whatever the others write meanwhile."""

        def head() -> int:
            self._states.refresh()
            state = self._states.of.get(track)
            return state.sequence if state and state.tables and not state.unsettled else 0

        self.until(head)
        self.await_cut({track: head()})

    def await_cut(self, cut: Mapping[str, int]) -> None:
        self.until(lambda: all(plans.has_written(cut) for plans in self.plans.values()))

    def written_at(self) -> float:
        """When a local journal last noted that a batch is in its lake."""
        return max(
            path.stat().st_mtime for path in Path(self.journal.store.root).glob("sinks/*/plans/*.done")
        )

    def until(self, condition: Callable[[], object]) -> None:
        deadline = time.monotonic() + _PATIENCE
        while not condition():
            self._child.heard("", 0.25)  # fails if it has stopped
            if time.monotonic() > deadline:
                raise self._child.failure(f"had not delivered everything after {_PATIENCE:g} seconds")


class LakeRun(Run):
    """Some tables of a source, into a lake of one format."""

    def __init__(self, folder: Path, kind: str, **source: object) -> None:
        self.name = f"{NAME}, {kind.title()}"
        self.lake = folder / kind
        super().__init__(folder, {"source": source, "sinks": {kind: f"{kind}:{self.lake}"}})


class MergingRun(Run):
    """Tenants, merged into a Delta lake."""

    def __init__(self, folder: Path, url: str, tasks: int, bucket: str = "") -> None:
        self.lake = folder / "lake" / "saas"
        route = {"from": "tenant_{tenant}.{table}", "to": "saas.{table}"}
        sink = {"url": f"delta:{bucket or folder}/lake", "route": [route]}
        super().__init__(folder, {"source": url, "spark": {"tasks": tasks}, "sinks": {"lake": sink}}, bucket)
