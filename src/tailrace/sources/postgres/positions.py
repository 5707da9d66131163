"""Positions, marks and the server's snapshots.

A position has `lsn`, `timeline`, `system` and `publication`; `catalog`, which is what the watcher knew there;
`settled`, while a change to the catalog is still to be reported; and `unseen`, while a table is doubted.
"""

from __future__ import annotations

import re
from dataclasses import dataclass

from tailrace.model.errors import ConfigError
from tailrace.model.events import Position


def parse_lsn(text: str) -> int:
    if not (parts := re.fullmatch(r"([0-9A-Fa-f]{1,8})/([0-9A-Fa-f]{1,8})", text)):
        raise ConfigError(f"{text!r} is not an LSN", "Write it as PostgreSQL does, such as 16/B374D848.")
    return int(parts[1], 16) << 32 | int(parts[2], 16)


def format_lsn(lsn: int) -> str:
    return f"{lsn >> 32:X}/{lsn & 0xFFFFFFFF:X}"


def settled(position: Position) -> int:
    """The LSN up to which changes to the catalog have been reported too."""
    return parse_lsn(position.get("settled") or position["lsn"])


def reached(position: Position, mark: Position) -> bool:
    # A promoted standby may use an LSN again.
    return (position["timeline"], settled(position)) >= (mark["timeline"], parse_lsn(mark["lsn"]))


@dataclass(frozen=True, slots=True)
class Snapshot:
    """Which transactions a query saw. Ids include their epoch."""

    horizon: int
    running: frozenset[int]

    @classmethod
    def parse(cls, text: str) -> Snapshot:
        _, horizon, running = text.split(":")
        return cls(int(horizon), frozenset(int(xid) for xid in running.split(",") if xid))

    def sees(self, xid: int) -> bool:
        return xid < self.horizon and xid not in self.running
