"""Signals: what an operator has asked for. One stays open, across restarts, until its outcome is stored."""

from __future__ import annotations

import time
import uuid
from dataclasses import dataclass, field
from typing import Literal

from tailrace.journal import codec
from tailrace.journal.store import Store

Action = Literal["snapshot", "repair", "pause", "resume", "add", "remove"]
_KEPT = 1000


def signal_id(milliseconds: int, unique: str) -> str:
    return f"{milliseconds:013d}-{unique[:12]}"


@dataclass(frozen=True, slots=True)
class Signal:
    action: str  # an `Action`, unless it is `refused`
    patterns: tuple[str, ...]
    id: str = field(default_factory=lambda: signal_id(time.time_ns() // 10**6, uuid.uuid4().hex))
    sent: int = field(default_factory=time.time_ns)
    source: str = ""  # the only one to which it applies
    within: str = ""  # the only database to which it applies
    label: str = ""  # the id of its row in a signal table
    refused: str = ""  # why that row cannot be followed

    def __str__(self) -> str:
        return f"{self.label or self.id} ({' '.join([self.action, *self.patterns])})"


@dataclass(frozen=True, slots=True)
class Outcome:
    signal: Signal
    tables: int
    error: str = ""

    def __str__(self) -> str:
        return f"Signal {self.signal} " + (f"failed: {self.error}" if self.error else "is done.")


@dataclass(frozen=True, slots=True)
class Signals:
    store: Store

    def send(self, signal: Signal) -> None:
        """Sending one again does nothing."""
        if self.outcome(signal.id) is None:
            self.store.create(f"signals/open/{signal.id}.json", [codec.dump(signal)])

    def open(self) -> list[Signal]:
        found = (
            codec.load(Signal, self.store, f"signals/open/{n}") for n in self.store.names("signals/open")
        )
        return sorted(filter(None, found), key=lambda signal: signal.sent)

    def outcome(self, id: str) -> Outcome | None:
        return codec.load(Outcome, self.store, f"signals/closed/{id}.json")

    def closed(self) -> list[str]:
        """Their ids, oldest first."""
        return [name.removesuffix(".json") for name in self.store.names("signals/closed")]

    def close(self, outcome: Outcome) -> None:
        self.store.create(f"signals/closed/{outcome.signal.id}.json", [codec.dump(outcome)])
        self.store.delete(f"signals/open/{outcome.signal.id}.json")
        for id in self.closed()[:-_KEPT]:
            if id != outcome.signal.id:
                self.store.delete(f"signals/closed/{id}.json")
