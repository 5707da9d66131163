"""How far a sink of messages has written, and what it holds. Field names are the stored format."""

from __future__ import annotations

from dataclasses import dataclass, field

from tailrace.journal.shapes import Name
from tailrace.model.schema import TableId


@dataclass(frozen=True, slots=True)
class Span:
    """A differential time: the changes between two cuts. The times from `lower` up to it have none."""

    lower: int
    time: int
    start: dict[str, int] = field(default_factory=dict)
    end: dict[str, int] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class Hold:
    """A table's changes after `segment` have not been sent, but for those below `number`.

    An odd number means the change before it, and says that the table's schema was announced.
    """

    track: str
    table: TableId
    segment: int = 0
    number: int = 0
    cause: str = ""  # empty if it is the sink's policy that holds it
    remedy: str = ""

    @property
    def name(self) -> Name:
        return self.track, self.table


@dataclass(frozen=True, slots=True)
class Stall:
    """A differential topic that is held. Part of `spans` may be out, so they must be sent as they are."""

    topic: str  # empty for a table that cannot have its own
    members: tuple[Name, ...]
    spans: tuple[Span, ...]
    cause: str = ""
    remedy: str = ""


@dataclass(frozen=True, slots=True)
class Held:
    tables: tuple[Hold, ...] = ()
    topics: tuple[Stall, ...] = ()

    def refused(self) -> dict[Name, tuple[str, str]]:
        """The tables that are held for a refusal, each with the cause and the remedy."""
        of_topics = {name: (s.cause, s.remedy) for s in self.topics if s.cause for name in s.members}
        return {hold.name: (hold.cause, hold.remedy) for hold in self.tables if hold.cause} | of_topics

    def unsent(self) -> set[Name]:
        """The tables whose differential topic has never completed a time."""
        return {name for s in self.topics if not s.spans[0].lower for name in s.members}


@dataclass(frozen=True, slots=True)
class Rejection:
    """Of a table from a change on, or else of a differential topic."""

    cause: str
    remedy: str
    topic: str = ""
    name: Name | None = None
    number: int = 0


@dataclass(frozen=True, slots=True)
class Mark:
    """What a commit stores beside its messages."""

    plan: int
    digest: str  # of the plan, which a journal that was restored from a backup may have made anew
    at: tuple[int, int] = (0, 0)  # the next part of the plan to write, and the next batch of that
    rejections: tuple[Rejection, ...] = ()  # in this plan
