"""The roster: which task captures which partition, and what signals have decided.

Each version is created if absent, so a director that was deposed cannot undo its successor's.
"""

from __future__ import annotations

from collections.abc import Collection, Iterable, Mapping
from dataclasses import dataclass, field, replace

from tailrace.journal import codec
from tailrace.journal.lease import Lease, holders
from tailrace.journal.store import Store
from tailrace.model.errors import Fenced
from tailrace.model.spec import Rule, SourceSpec

DIRECTOR = "capture"  # the lease of whoever writes it
_KEPT = 16


@dataclass(frozen=True, slots=True)
class Place:
    source: str
    partition: str
    slot: int | None = None  # the number of its task. None once it has been copied under `snapshot: only`
    task: str = ""  # the name of the task that may capture it now
    leaving: float = 0.0  # since when that task is to end its tables, and remove what it has on the server


@dataclass(frozen=True, slots=True)
class Roster:
    version: int = 0
    director: str = ""  # the id of its lease
    sources: dict[str, SourceSpec] = field(default_factory=dict)
    places: dict[str, Place] = field(default_factory=dict)  # by track
    slots: int = 0
    tasks: tuple[str, ...] = ()
    alone: bool = False  # there is one partition and can be no other, so its failure ends the pipeline
    selected: tuple[Rule, ...] = ()
    paused: tuple[Rule, ...] = ()
    applied: tuple[str, ...] = ()  # the open signals that have been acted on
    full: bool = False  # the journal is at its limit

    def spec(self, source: SourceSpec, partition: str = "") -> SourceSpec:
        """With the tables that signals have added and removed."""
        rules = relevant(self.selected, source.name, partition)
        return replace(source, tables=replace(source.tables, rules=rules))


def relevant(rules: Iterable[Rule], source: str, partition: str) -> tuple[Rule, ...]:
    """A named partition is a database or a `database.table`. A rule about another database leaves it be."""
    databases = ("", partition, partition.partition(".")[0])
    return tuple(
        rule for rule in rules if rule.source in ("", source) and (not partition or rule.within in databases)
    )


def overrules(new: Rule, old: Rule) -> bool:
    """Whether it covers all that the old one does."""
    in_scope = new.source in ("", old.source) and new.within in ("", old.within)
    return in_scope and (new.pattern in ("*", old.pattern) or bool(new.within and new.is_all_of(new.within)))


def spread(names: Collection[str], before: Mapping[str, int], count: int, even: bool) -> dict[str, int]:
    """A slot for each name. None moves unless its slot is gone, or must be shared to make the load `even`."""
    slots: list[list[str]] = [[] for _ in range(count)]
    homeless: list[str] = []
    for name in sorted(names):
        (slots[before[name]] if before.get(name, count) < count else homeless).append(name)
    if even:
        share, larger = divmod(len(names), count)
        for rank, held in enumerate(sorted(slots, key=len, reverse=True)):
            homeless += held[share + (rank < larger) :]
            del held[share + (rank < larger) :]
    for name in homeless:
        min(slots, key=len).append(name)
    return {name: slot for slot, held in enumerate(slots) for name in held}


def is_led_by_format_1(store: Store) -> bool:
    """By a version from before rosters, in which each partition had a lease of its own."""
    return any(duty.startswith(f"{DIRECTOR} ") for duty in holders(store))


def load(store: Store, version: int) -> Roster | None:
    return codec.load(Roster, store, _file(version))


def announced(store: Store) -> Roster | None:
    """The one that the director goes by. None unless there is a director, and it is ready."""
    director = Lease(store, DIRECTOR).holder()
    return load(store, director.version) if director and director.ready else None


def latest(store: Store, known: Roster | None = None) -> Roster:
    while names := store.names("roster"):
        version = int(names[-1].partition(".")[0])
        if roster := known if known and known.version == version else load(store, version):
            return roster
    return Roster()


def publish(store: Store, roster: Roster) -> Roster:
    """Store it as the version after its own."""
    roster = replace(roster, version=roster.version + 1)
    created = store.create(_file(roster.version), [codec.dump(roster)])
    names = store.names("roster")
    if not created or f"roster/{names[-1]}" != _file(roster.version):
        raise Fenced("Another instance has taken over capture")
    for name in names[:-_KEPT]:
        store.delete(f"roster/{name}")
    return roster


def _file(version: int) -> str:
    return f"roster/{version:020d}.json"
