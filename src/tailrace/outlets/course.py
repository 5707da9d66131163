"""What a plan is to a sink of messages: things to read from the journal, and the batches made of them."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Protocol

from tailrace.journal.marks import Held, Mark, Rejection
from tailrace.model.stream import Messages, Refused, Registry

At = tuple[int, int]  # see `Mark.at`


@dataclass(frozen=True, slots=True)
class Read:
    part: int  # of the plan
    size: int
    items: Callable[[], Iterable[Any]]  # which can be pickled


@dataclass(frozen=True, slots=True)
class Batch:
    messages: Messages
    at: At
    after: At
    whole: bool = True  # no source transaction goes on after it


class Course(Protocol):
    """Equal marks give equal reads and batches."""

    def reads(self, mark: Mark) -> Iterator[Read]:
        """For what is left to write."""

    def batches(self, items: Iterable[Any], mark: Mark, registry: Registry | None) -> Iterator[Batch]:
        """From the items of those reads, in order."""

    def rejection(self, error: Refused) -> Rejection | None:
        """None if there is nothing that holding would leave out."""

    def committed(self, batches: Sequence[At]) -> None:
        """Told after each commit."""

    def held(self, mark: Mark) -> Held:
        """Once the plan is written."""
