"""How far logs were read with nothing to store. One file notes that for all of a task's partitions.

A source may forget what a note covers, so a writer that takes a track over starts from the note on its head.
"""

from __future__ import annotations

from collections.abc import Container, Mapping
from dataclasses import dataclass, field

from tailrace.journal import codec
from tailrace.journal.store import Store
from tailrace.model.events import Position


@dataclass(frozen=True, slots=True)
class Note:
    segment: int  # the log holds nothing for the journal between this segment's position and `position`
    position: Position


@dataclass(frozen=True, slots=True)
class _Notes:
    tracks: dict[str, Note] = field(default_factory=dict)


def write_notes(store: Store, task: str, notes: Mapping[str, Note]) -> None:
    store.replace(f"idle/{task}.json", codec.dump(_Notes(dict(notes))))


def read_notes(store: Store) -> dict[str, Note]:
    """The latest of each track."""
    notes = [item for name in store.names("idle") for item in _load(store, name).items()]
    return dict(sorted(notes, key=lambda item: item[1].segment))


def sweep_notes(store: Store, running: Container[str], heads: Mapping[str, int]) -> None:
    """Remove the files of ended tasks once later segments have overtaken them."""
    for name in store.names("idle"):
        if name.removesuffix(".json") not in running and all(
            heads.get(track, 0) > note.segment for track, note in _load(store, name).items()
        ):
            store.delete(f"idle/{name}")


def _load(store: Store, name: str) -> dict[str, Note]:
    return (codec.load(_Notes, store, f"idle/{name}") or _Notes()).tracks
