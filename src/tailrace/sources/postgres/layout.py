"""Comparing what is known of a table with the catalog, and with the log's Relation messages.

The log has a relation's column names and types, and nothing else. So the journal keeps a `Stamp` of each
table, and whatever changes old rows without a row event shows as a difference from it.
"""

from __future__ import annotations

import struct
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tailrace.model.errors import Damaged
from tailrace.model.schema import Column, Schema
from tailrace.sources.postgres.catalog import Leaf, Table, digest
from tailrace.sources.postgres.types import TEXT, VARCHAR, detail


class Stamp(NamedTuple):
    oid: int
    last_number: int
    usable: bool
    leaves: dict[str, list[int]]  # by oid: `Leaf.file`, `columns` and `link`
    vocabularies: dict[str, list[int]]  # by column number: a length and a digest

    @classmethod
    def of(cls, table: Table) -> Stamp:
        return cls(
            table.oid,
            table.last_number,
            not table.problem,
            {str(oid): [leaf.file, leaf.columns, leaf.link] for oid, leaf in table.leaves.items()},
            {str(number): [len(words), digest(words)] for number, words in table.vocabularies.items()},
        )


@dataclass(frozen=True, slots=True)
class Relation:
    """A Relation message: how the rows that follow it are laid out."""

    oid: int
    full: bool
    columns: dict[str, tuple[int, int]]  # in order, each with its type and modifier
    key: frozenset[str]

    @classmethod
    def parse(cls, message: bytes) -> Relation:
        try:
            (oid,) = struct.unpack_from("!I", message, 1)
            at = message.index(0, message.index(0, 5) + 1) + 1
            identity, count = struct.unpack_from("!cH", message, at)
            at += 3
            columns, key = {}, set()
            for _ in range(count):
                end = message.index(0, at + 1)
                name = message[at + 1 : end].decode()
                columns[name] = struct.unpack_from("!Ii", message, end + 1)
                if message[at] & 1:
                    key.add(name)
                at = end + 9
        except (ValueError, struct.error):
            raise Damaged("PostgreSQL sent a Relation message that does not follow its format") from None
        return cls(oid, identity == b"f", columns, frozenset(key))

    def places(self, schema: Schema, ordered: bool) -> list[int] | None:
        """Where each of its columns is in `schema`, if they agree. A partition has an order of its own."""
        if self.columns != {c.name: _declared(c) for c in schema.columns}:
            return None
        if not self.full and not (schema.key and self.key == {c.name for c in schema.key_columns}):
            return None
        index = {c.name: i for i, c in enumerate(schema.columns)}
        places = [index[name] for name in self.columns]
        return None if ordered and places != sorted(places) else places


def _declared(column: Column) -> tuple[int, int]:
    return detail(column, "oid"), detail(column, "modifier")


def _by_number(columns: Sequence[Column]) -> dict[int, Column]:
    return {detail(column, "number"): column for column in columns}


def _same_values(old: Column, new: Column) -> bool:
    oids = {detail(old, "oid"), detail(new, "oid")}
    return old.type == new.type and (len(oids) == 1 or oids == {TEXT, VARCHAR})


def schema_of(table: Table, previous: Schema | None = None, same_table: bool = False) -> Schema:
    """Within one table a column keeps its id by its number; from a namesake of the table, by its name."""
    if not previous:
        return Schema.of(table.columns, table.key)
    numbered, named = _by_number(previous.columns), {c.name: c for c in previous.columns}
    columns = []
    for column in table.columns:
        old = numbered.get(detail(column, "number")) if same_table else named.get(column.name)
        columns.append(replace(column, id=old.id) if old and _same_values(old, column) else column)
    return Schema.of(columns, table.key, replace(previous, columns=()))


def between(old: Schema, new: Table, relation: Relation) -> Schema | None:
    """The schema of a relation that the log shows on the way from `old` to `new`, if names tell it."""
    candidates = {(c.name, _declared(c)): c for c in (*old.columns, *new.columns)}
    if not all(column in candidates for column in relation.columns.items()):
        return None
    columns = _by_number([replace(candidates[column], id=0) for column in relation.columns.items()])
    key = [detail(c, "number") for c in old.key_columns]
    lasting = _by_number(old.columns).keys() & _by_number(new.columns).keys()
    if len(columns) < len(relation.columns) or not lasting <= columns.keys():
        return None
    ordered = tuple(columns[number] for number in sorted(columns))
    return schema_of(replace(new, columns=ordered, key=tuple(columns[n].name for n in key)), old, True)


def upset(schema: Schema, stamp: Stamp, table: Table, accounted: Callable[[Leaf], bool]) -> str:
    """Why the table's rows, or the log since `stamp`, can no longer be trusted. Empty if they can."""
    if table.problem:
        return f"{table.problem.problem}. {table.problem.fix}"
    if not stamp.usable:
        return "it can now be captured"
    if stamp.oid != table.oid:
        return "another table has taken its name"
    return _upset_columns(schema, stamp, table) or _upset_leaves(stamp, table, accounted)


def _upset_columns(schema: Schema, stamp: Stamp, table: Table) -> str:
    old, new = _by_number(schema.columns), _by_number(table.columns)
    numbers = {column.name: number for number, column in new.items()}
    if [detail(c, "number") for c in schema.key_columns] != [numbers[name] for name in table.key]:
        return "its key changed"
    dropped = {_declared(column) for number, column in old.items() if number not in new}
    for number, column in old.items():
        if numbers.get(column.name, number) != number:
            return f"another column has taken the name {column.name}"
        if number in new and not _same_values(column, new[number]):
            return f"the type of {column.name} changed"
        count, words = stamp.vocabularies.get(str(number), (0, digest([])))
        if number in new and digest(table.vocabularies.get(number, [])[:count]) != words:
            return f"the type of {column.name} was altered"
    for number, column in new.items():
        if number not in old and number <= stamp.last_number:
            return f"the log did not carry {column.name} before"
        if number not in old and _declared(column) in dropped:
            return f"the log cannot tell {column.name} from a column that was dropped"
    added = set(range(stamp.last_number + 1, table.last_number + 1))
    if len(added - new.keys()) > len(table.left_out):
        return "a column was added and dropped again"
    return ""


def _upset_leaves(stamp: Stamp, table: Table, accounted: Callable[[Leaf], bool]) -> str:
    if any(int(oid) not in table.leaves for oid in stamp.leaves):
        return "a partition was detached or dropped"
    for oid, leaf in table.leaves.items():
        if str(oid) not in stamp.leaves:
            if not accounted(leaf):
                return f"the partition {leaf.quoted} has rows that the log does not"
            continue
        file, columns, link = stamp.leaves[str(oid)]
        if link != leaf.link:
            return f"the way that {leaf.quoted} is published or attached changed"
        # TRUNCATE, VACUUM FULL and CLUSTER change the file alone.
        if file != leaf.file and columns != leaf.columns:
            return "ALTER TABLE rewrote it"
        if file != leaf.file and table.hides_truncates:
            return f"{leaf.quoted} may have been truncated, which publish_via_partition_root hides"
    return ""


def defaulted(schema: Schema, table: Table) -> list[str]:
    """The new columns in which old rows are not NULL."""
    old = _by_number(schema.columns)
    return [
        c.name for n, c in _by_number(table.columns).items() if n not in old and c.name in table.defaulted
    ]
