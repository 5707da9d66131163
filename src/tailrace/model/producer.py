"""What a user's own producer sees. All of it is public, as `tailrace.NAME`: see docs/producers.md."""

from __future__ import annotations

from abc import abstractmethod
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from typing import Any, Literal, Protocol


@dataclass(slots=True, kw_only=True)
class Message:
    """What a Kafka sink of the same format would send."""

    topic: str
    key: bytes | None
    value: bytes | None  # None in a tombstone
    headers: dict[str, bytes | None]


@dataclass(slots=True, kw_only=True)
class Change:
    """One row's change, or a table's truncation. Rows are complete, and start with their route's columns."""

    id: str  # unique in the journal, and the same in every replay
    number: int  # rises through the table's changes, with gaps
    table: str  # `database.table`, or `database.schema.table`
    database: str
    table_name: str
    topic: str
    op: Literal["insert", "update", "delete", "read", "truncate"]
    key: dict[str, Any] | None  # of `after`, or else of `before`. A truncate's is its route's columns
    before: dict[str, Any] | None
    after: dict[str, Any] | None
    messages: tuple[Message, ...] = ()  # if the sink has a `format`


class Transaction(Protocol):
    """A whole source transaction, or a chunk of a snapshot. It can be read until `flush` returns."""

    @property
    def id(self) -> str | None:
        """The source's own. None for a snapshot or a repair."""

    @property
    def commit_time(self) -> datetime:
        """In UTC. For a snapshot or a repair, when the journal took it."""

    @property
    def source(self) -> str:
        """Its name in the configuration."""

    @property
    def snapshot(self) -> bool:
        """Whether these are some of one table's rows, each with the op `read`."""

    def __len__(self) -> int: ...

    def __iter__(self) -> Iterator[Change]:
        """Its changes in source order across tables, made anew each time."""

    def messages(self) -> Iterator[Message]:
        """Those of its changes, and among them the format's others, such as a snapshot's markers."""


class Producer(Protocol):
    """Made with no arguments for each batch. A class need not inherit from this one."""

    @abstractmethod
    def open(self, options: dict[str, Any]) -> None:
        """`options` are those of the configuration, with secrets filled in."""

    @abstractmethod
    def write(self, transaction: Transaction) -> None:
        """May buffer. All since the last `flush` comes again after a failure."""

    @abstractmethod
    def flush(self) -> None:
        """Return only when all that was written is durable."""

    @abstractmethod
    def close(self) -> None:
        """Release what `open` took. What has not been flushed may be dropped."""


class ChangeRefused(Exception):
    """From `write` or `flush`: hold the table from `change` on, and go on with the others."""

    def __init__(self, change: Change, reason: str) -> None:
        super().__init__(change, reason)
        self.change = change
        self.reason = reason

    def __str__(self) -> str:
        return str(self.reason)
