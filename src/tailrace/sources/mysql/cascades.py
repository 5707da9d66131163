"""Foreign keys change rows inside InnoDB, where the log does not see. This works out in which tables."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa

from tailrace.model.changes import Op
from tailrace.model.events import Changes, Event, Fragment, Rows, Stale
from tailrace.model.fold import encoded
from tailrace.model.schema import TableId

ACTIONS = ("CASCADE", "SET NULL")


@dataclass(frozen=True, slots=True)
class Link:
    parent: TableId
    columns: frozenset[str]  # the parent's, in lower case. May be left empty if no update cascades
    child: TableId
    on_delete: str
    on_update: str

    @property
    def cascades(self) -> bool:
        return self.on_delete in ACTIONS or self.on_update in ACTIONS


class Cascades:
    def __init__(self) -> None:
        self._links: dict[TableId, dict[Link, None]] = {}  # by parent, in a steady order
        self._of_child: dict[TableId, list[Link]] = {}
        self._dropped: set[TableId] = set()
        self._hit: dict[TableId, str] = {}
        self._open: dict[TableId, str] = {}  # hit by a transaction that may not have ended

    def load(self, links: Iterable[Link]) -> None:
        self._links, self._of_child, self._dropped = {}, {}, set()
        self.reload((), links)

    def reload(self, children: Iterable[TableId], links: Iterable[Link]) -> None:
        """Put `links` in the place of those that `children` had."""
        for child in children:
            self._dropped.discard(child)
            for link in self._of_child.pop(child, ()):
                del self._links[link.parent][link]
                if not self._links[link.parent]:
                    del self._links[link.parent]
        for link in links:
            if link.cascades and link not in self._links.get(link.parent, ()):
                self._links.setdefault(link.parent, {})[link] = None
                self._of_child.setdefault(link.child, []).append(link)

    def drop(self, child: TableId) -> None:
        """Its links last to the end of the step, whose earlier changes may have gone through them."""
        if child in self._of_child:
            self._dropped.add(child)

    def children(self, parent: TableId) -> set[TableId]:
        return {link.child for link in self._links.get(parent, ())}

    @property
    def parents(self) -> Iterable[TableId]:
        return self._links.keys()

    def changed(self, table: TableId, *, deleted: bool = True, updated: bool = True) -> None:
        """Rows of `table` were changed in ways that are not known."""
        for link in self._links.get(table, ()):
            self._follow(link, deleted, updated, f"a foreign key cascades into it from {table}", set())

    def suspect(self, table: TableId, cause: str) -> None:
        self._hit[table] = cause
        self.changed(table)

    def marks(self, events: Iterable[Event], moved: bool, in_transaction: bool) -> Iterator[Stale]:
        """For the end of a step. `moved` says that a transaction has ended since the last."""
        for event in events if self._links else ():
            for rows in event.rows if isinstance(event, Changes | Fragment) else ():
                if rows.table in self._links:
                    self._examine(rows)
        self.reload(list(self._dropped), ())
        hit, self._hit = self._hit, {}
        due = hit | self._open if moved else hit
        self._open = (hit if in_transaction else {}) | ({} if moved else self._open)
        return (Stale(table, cause) for table, cause in due.items())

    def _examine(self, rows: Rows) -> None:
        ops = rows.batch["op"].to_numpy()
        befores, deleted = np.flatnonzero(ops == Op.BEFORE), bool(np.any(ops == Op.DELETE))
        for link in self._links[rows.table]:
            updated = link.on_update in ACTIONS and len(befores) > 0 and _rekeyed(rows, link, befores)
            self._follow(link, deleted, updated, f"a foreign key cascades into it from {rows.table}", set())

    def _follow(self, link: Link, deleted: bool, updated: bool, cause: str, seen: set[object]) -> None:
        deletes = deleted and link.on_delete == "CASCADE"
        updates = (deleted and link.on_delete == "SET NULL") or (updated and link.on_update in ACTIONS)
        if (deletes or updates) and (link, deletes, updates) not in seen:
            seen.add((link, deletes, updates))
            self._hit[link.child] = cause
            for further in self._links.get(link.child, ()):
                self._follow(further, deletes, updates, cause, seen)


def _rekeyed(rows: Rows, link: Link, befores: np.ndarray) -> bool:
    """Whether an update changed the columns that children refer to. Most do not."""
    columns = [column for column in rows.schema.columns if column.name.lower() in link.columns]
    if len(columns) < len(link.columns):
        return True
    fields = [column.field for column in columns]
    if any(column.id not in rows.schema.key for column in columns):
        fields.append("absent")
    values = encoded(pa.table(rows.batch.select(fields)))
    return not values.take(befores).equals(values.take(befores + 1))
