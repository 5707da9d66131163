"""Names that many packages read or write: of the journal, of tracks and hosts, and lists of them."""

from __future__ import annotations

from collections.abc import Sequence
from ipaddress import ip_address

DEFAULT_JOURNAL = ".tailrace"


def source_of(track: str) -> str:
    """A track's name is its source's, then `/` and the partition's if it has one."""
    return track.partition("/")[0]


def is_loopback(host: str) -> bool:
    """By its spelling alone: what a name resolves to can change."""
    try:
        return ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host.lower() == "localhost"


def some(names: Sequence[object], most: int = 10) -> str:
    """The first few, and how many more there are."""
    more = f" and {len(names) - most:,} more" if len(names) > most else ""
    return ", ".join(map(str, names[:most])) + more
