"""Requests to a track's writer. They are files, so they need no running pipeline and survive restarts."""

from __future__ import annotations

import time
import uuid
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar

from tailrace.journal import codec
from tailrace.journal.records import Group, Piece
from tailrace.journal.store import Store
from tailrace.journal.track import Track
from tailrace.model.schema import TableId

T = TypeVar("T")


@dataclass(frozen=True, slots=True)
class Inbox(Generic[T]):
    """A request is removed only after its effect is durable, so it may be seen twice."""

    store: Store
    folder: str
    kind: type[T]

    def send(self, request: T) -> str:
        name = f"{time.time_ns():020d}-{uuid.uuid4().hex}.json"
        self.store.create(f"{self.folder}/{name}", [codec.dump(request)])
        return name

    def pending(self) -> dict[str, T]:
        found = {
            n: codec.load(self.kind, self.store, f"{self.folder}/{n}") for n in self.store.names(self.folder)
        }
        return {name: request for name, request in found.items() if request is not None}

    def answered(self, name: str) -> bool:
        return not self.store.exists(f"{self.folder}/{name}")

    def remove(self, names: Iterable[str]) -> None:
        for name in names:
            self.store.delete(f"{self.folder}/{name}")


@dataclass(frozen=True, slots=True)
class Resume:
    """`groups` turn what was delivered into the table's content after segment `through`."""

    table: TableId
    epoch: int
    start: int  # the reads saw every change through this segment, logged or not
    through: int
    groups: tuple[Group, ...]
    substituted: int = 0


@dataclass(frozen=True, slots=True)
class Patch:
    """The same for a table that stayed live, so later changes have been delivered since."""

    table: TableId
    epoch: int
    start: int
    through: int
    scheduled: bool = False
    pieces: tuple[Piece, ...] = ()
    void: bool = False  # the table differs, but must be held to be mended


@dataclass(frozen=True, slots=True)
class Request:
    """An empty one asks the writer to store its position now."""

    repair: tuple[TableId, ...] = ()
    cause: str = ""  # of the repair; empty if an operator asked for it
    resume: tuple[Resume, ...] = ()
    patch: tuple[Patch, ...] = ()


def inbox(track: Track) -> Inbox[Request]:
    return Inbox(track.journal.store, track.path("requests"), Request)
