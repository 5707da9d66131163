"""A feed joins one partition of a source to its track in the journal."""

from __future__ import annotations

from collections.abc import Iterable
from contextlib import closing
from dataclasses import dataclass

from tailrace.journal import Journal
from tailrace.journal.lease import Lease
from tailrace.journal.requests import inbox
from tailrace.journal.track import Track
from tailrace.model.source import Partition
from tailrace.model.spec import SourceSpec
from tailrace.plugins import open_source


@dataclass(frozen=True, slots=True)
class Feed:
    source: SourceSpec
    partition: str
    track: Track

    @classmethod
    def all(cls, journal: Journal, sources: Iterable[SourceSpec]) -> list[Feed]:
        return [
            cls(source, partition, Track.of(journal, source.name, partition))
            for source in sources
            for partition in open_source(source).partitions()
        ]

    def connect(self) -> closing[Partition]:
        return closing(open_source(self.source).open(self.partition))

    def is_copied(self) -> bool:
        """Under `snapshot: only`, a partition is no longer followed once it has been read."""
        if self.source.snapshot != "only" or any(r.repair for r in inbox(self.track).pending().values()):
            return False
        state = self.track.state()
        return state.position is not None and not any(table.held for table in state.tables.values())

    def lease(self, duty: str) -> Lease:
        return Lease(self.track.journal.store, f"{duty} {self.track.name}")
