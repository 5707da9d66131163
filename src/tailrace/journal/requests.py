"""Requests to a track's writer. They are files, so they need no running pipeline and survive restarts."""

from __future__ import annotations

import time
import uuid
from collections.abc import Container, Iterable
from dataclasses import dataclass
from typing import Generic, TypeVar
from urllib.parse import quote, unquote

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
    bell: str = ""  # a file that tells of new requests, so that one listing watches many inboxes

    def send(self, request: T) -> str:
        name = f"{time.time_ns():020d}-{uuid.uuid4().hex}.json"
        self.store.create(f"{self.folder}/{name}", [codec.dump(request)])
        if self.bell:
            self.store.replace(self.bell, b"", durable=False)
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
    afresh: bool = False  # the repair delivers every row, not only the difference


def inbox(track: Track) -> Inbox[Request]:
    return Inbox(track.journal.store, track.path("requests"), Request, _bell(track.name))


def answer_bells(store: Store, tracks: Container[str]) -> list[str]:
    """Those of `tracks` that have been sent a request. The caller must then look in their inboxes."""
    rung = [name for name in map(unquote, store.names("bells")) if name in tracks]
    for name in rung:
        store.delete(_bell(name))
    return rung


def _bell(track: str) -> str:
    return f"bells/{quote(track, safe='')}"
