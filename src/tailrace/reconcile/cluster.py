"""What reconciling needs of Spark. Tasks are pickled; they return small values, never rows."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, ClassVar, Protocol, TypeVar

from tailrace.model.errors import TailraceError
from tailrace.model.schema import TableId
from tailrace.reconcile.sharing import sharing

T = TypeVar("T")

_MOST_PER_TASK = 200

Mapper = Callable[[], Iterable[tuple[int, int, bytes]]]  # gives (reducer, order, data)
Reducer = Callable[[list[tuple[int, bytes]]], T]  # takes its (order, data), in order


@dataclass(frozen=True, slots=True)
class Task:
    ALONE: ClassVar[int] = 64 << 20  # the size from which a task shares with no other

    run: Callable[[], Any]
    size: int = 0  # about how many bytes it handles; small tasks share a Spark task

    @classmethod
    def of_all(cls, tasks: Sequence[Task]) -> Task:
        """Runs `tasks` one after another, and gives what `map` would."""
        return cls(partial(_run_each, tasks), sum(task.size for task in tasks))


class Runner(Protocol):
    def map(self, label: str, tasks: Sequence[Task]) -> list[Any]:
        """Each task's result, or the `TailraceError` that it raised."""


class Cluster(Runner, Protocol):
    def shuffle(self, label: str, mappers: Sequence[Mapper], reducers: Sequence[Reducer[T]]) -> list[T]:
        """The results of the reducers that got any data."""


def map_tables(
    cluster: Runner,
    label: str,
    tasks: Mapping[TableId, Sequence[Task]],
    failed: dict[TableId, TailraceError],
) -> dict[TableId, list[Any]]:
    """Run many tables' tasks as one job. A table with a failed task goes to `failed`; the others go on."""
    results = iter(cluster.map(label, [task for of_table in tasks.values() for task in of_table]))
    done = {}
    for table, of_table in tasks.items():
        values = [next(results) for _ in of_table]
        if errors := [value for value in values if isinstance(value, TailraceError)]:
            failed[table] = errors[0]
        else:
            done[table] = values
    return done


def pack(items: Sequence[T], size: Callable[[T], int], parallelism: int) -> list[list[T]]:
    """Let small items share a task, but keep `parallelism` tasks busy if there is enough for each."""
    most = min(_MOST_PER_TASK, max(4, -(-len(items) // parallelism)))
    packs: list[list[T]] = []
    room = 0
    for item in sorted(items, key=size, reverse=True):
        if not packs or size(item) > room or len(packs[-1]) == most:
            packs.append([])
            room = Task.ALONE
        packs[-1].append(item)
        room -= size(item)
    return packs


def _run_each(tasks: Sequence[Task]) -> list[Any]:
    results = []
    with sharing():
        for task in tasks:
            try:
                results.append(task.run())
            except TailraceError as error:
                results.append(error)
    return results
