"""When each version of a lake table appears, and what it has. Read from the format's own files."""

from __future__ import annotations

import json
import threading
import time
from pathlib import Path
from typing import Self

import fastavro
import numpy as np

from benchmarks.common import Failed


class Visibility:
    """Watches while entered. Keys are inserted in rising order, so a version's highest tells its reach."""

    def __init__(self, kind: str, table: Path) -> None:
        self._kind, self._table = kind, table
        self._seen: list[tuple[float, int]] = []
        self._over = threading.Event()
        self._thread = threading.Thread(target=self._watch, daemon=True)

    def __enter__(self) -> Self:
        self._thread.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._over.set()
        self._thread.join()

    def has(self, key: float) -> bool:
        if not self._thread.is_alive():
            raise Failed(f"The versions of {self._table} could not be followed")
        return bool(self._seen) and self._seen[-1][1] >= key

    def times(self, keys: np.ndarray) -> np.ndarray:
        """When a reader could first have seen each."""
        times, highest = np.array(self._seen).T
        return times[np.searchsorted(highest, keys)]

    def _watch(self) -> None:
        delta, highest = self._kind == "delta", 0
        number = 0 if delta else 1
        while not self._over.is_set():
            name = f"_delta_log/{number:020d}.json" if delta else f"metadata/v{number}.metadata.json"
            if (path := self._table / name).exists():
                now, number = time.time(), number + 1
                highest = max([highest, *(_in_delta(path) if delta else _in_iceberg(path))])
                self._seen.append((now, highest))
            else:
                time.sleep(0.02)


def _in_delta(commit: Path) -> list[int]:
    actions = map(json.loads, commit.read_text().splitlines())
    added = (each["add"] for each in actions if "add" in each and "deletionVector" not in each["add"])
    return [json.loads(add["stats"])["maxValues"]["id"] for add in added]


def _in_iceberg(file: Path) -> list[int]:
    metadata = json.loads(file.read_text())
    current = metadata["current-snapshot-id"]
    (snapshot,) = (each for each in metadata["snapshots"] if each["snapshot-id"] == current)
    return [
        int.from_bytes(bound["value"], "little")
        for manifest in _records(snapshot["manifest-list"])
        if manifest["added_snapshot_id"] == current and manifest["content"] == 0
        for entry in _records(manifest["manifest_path"])
        for bound in entry["data_file"]["upper_bounds"]
        if bound["key"] == 1
    ]


def _records(path: str) -> list[dict]:
    with open(path.removeprefix("file://"), "rb") as file:
        return list(fastavro.reader(file))
