"""Sets of global transaction ids."""

from __future__ import annotations

import re
from bisect import bisect_left, bisect_right

_NONE = 2**63 - 1
_UUID = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")


class GtidSet:
    """For each source (`uuid` or `uuid:tag`), the sorted edges of half-open ranges."""

    def __init__(self) -> None:
        self._edges: dict[str, list[int]] = {}

    @classmethod
    def parse(cls, text: str) -> GtidSet:
        """`ValueError` for anything but MySQL's notation."""
        gtids = cls()
        for part in filter(None, "".join(text.lower().split()).split(",")):
            uuid, *items = part.split(":")
            if not _UUID.fullmatch(uuid) or not items:
                raise ValueError(part)
            source = uuid
            for item in items:
                if re.fullmatch(r"[a-z_]\w{0,31}", item, re.ASCII):
                    source = f"{uuid}:{item}"
                    continue
                first, _, last = item.partition("-")
                if not 0 < int(first) <= int(last or first):
                    raise ValueError(item)
                gtids.add(source, int(first), int(last or first) + 1)
        return gtids

    def add(self, source: str, first: int, end: int) -> None:
        if first < end:
            edges = self._edges.setdefault(source, [])
            left, right = bisect_left(edges, first), bisect_right(edges, end)
            edges[left:right] = [first] * (left % 2 == 0) + [end] * (right % 2 == 0)

    def update(self, other: GtidSet) -> None:
        for source, first, end in other._ranges():
            self.add(source, first, end)

    def next_member(self, source: str, number: int) -> int:
        """The least member from `number` on, or a number that no transaction has."""
        edges = self._edges.get(source, [])
        index = bisect_right(edges, number)
        return number if index % 2 else edges[index] if index < len(edges) else _NONE

    def __le__(self, other: GtidSet) -> bool:
        for source, first, end in self._ranges():
            edges = other._edges.get(source, [])
            index = bisect_right(edges, first)
            if index % 2 == 0 or edges[index] < end:
                return False
        return True

    def __str__(self) -> str:
        parts: dict[str, str] = {}
        for source, first, end in self._ranges():
            span = f"{first}-{end - 1}" if end > first + 1 else first
            parts[source] = f"{parts.get(source, source)}:{span}"
        return ",".join(parts.values())

    def _ranges(self) -> list[tuple[str, int, int]]:
        return [
            (source, first, end)
            for source, edges in sorted(self._edges.items())
            for first, end in zip(edges[::2], edges[1::2], strict=True)
        ]
