"""Rules for columns, from lists of regular expressions."""

from __future__ import annotations

import re
from collections.abc import Callable, Mapping, Sequence
from fnmatch import fnmatchcase

from tailrace.drafting.foreign import Foreign
from tailrace.drafting.patterns import as_key, exactly, globs
from tailrace.model.names import some
from tailrace.model.schema import Schema, TableId
from tailrace.model.spec import matches

Cell = tuple[TableId, str]


class Columns:
    """`name` spells a table as the other tool does. The first rule for a column stands."""

    def __init__(
        self, given: Foreign, schemas: Mapping[TableId, Schema], name: Callable[[TableId], str]
    ) -> None:
        self._given, self._name = given, name
        self._cells = [(table, column.name) for table, schema in schemas.items() for column in schema.columns]
        self._keys = {
            (table, column.name) for table, schema in schemas.items() for column in schema.key_columns
        }
        self._tables = list(schemas)
        self.rules: dict[str, str] = {}

    def protect(self, key: str, patterns: Sequence[re.Pattern[str]], action: str) -> None:
        wanted = self._matching(patterns)
        if action != "hash" and (keys := wanted & self._keys):
            self._given.note(key, f"A key's column is kept as it is: {_listed(keys)}.")
            wanted -= keys
        found = [pattern if "." in pattern else f"*.{pattern}" for pattern in globs(patterns) or ()]
        found = [as_key(pattern) for pattern in found if all(pattern.split("."))]
        covered = [self._covered(pattern) for pattern in found]
        if not (found and all(covered) and set[Cell]().union(*covered) == wanted):
            self._given.note(key, "Its present columns are listed by name. Add those that are made later.")
            found = [rule_for(cell) for cell in sorted(wanted)]
        self.rules = self.rules | dict.fromkeys(found, action) | self.rules

    def keep_only(self, key: str, patterns: Sequence[re.Pattern[str]]) -> None:
        """Call it last."""
        wanted = self._matching(patterns)
        if keys := self._keys - wanted:
            self._given.note(key, f"A key's column is kept, so it is in the value too: {_listed(keys)}.")
        ruled = {
            cell: action for rule, action in reversed(self.rules.items()) for cell in self._covered(rule)
        }
        self.rules = {"*.*": "drop"} | {
            rule_for(cell): ruled.get(cell, "keep") for cell in sorted(wanted | keys)
        }
        self._given.note(
            key, "The columns to keep are listed by name. Add each new one, and a new table's key."
        )

    def _matching(self, patterns: Sequence[re.Pattern[str]]) -> set[Cell]:
        return {
            (table, column)
            for table, column in self._cells
            if any(pattern.fullmatch(f"{self._name(table)}.{column}") for pattern in patterns)
        }

    def _covered(self, rule: str) -> set[Cell]:
        tables, _, columns = rule.rpartition(".")
        ruled = {table for table in self._tables if matches(tables, table)}
        return {
            cell for cell in self._cells if cell[0] in ruled and fnmatchcase(cell[1].lower(), columns.lower())
        }


def rule_for(cell: Cell) -> str:
    return as_key(f"{exactly(cell[0])}.{exactly(cell[1]).replace('.', '?')}")


def _listed(cells: set[Cell]) -> str:
    return some([f"{table}.{column}" for table, column in sorted(cells)])
