"""The transforms that name topics, as routes. Both are run on each table's name, and compared."""

from __future__ import annotations

import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from itertools import groupby
from typing import Any

from tailrace.drafting.foreign import Foreign
from tailrace.drafting.patterns import replaced
from tailrace.formats.topics import legal, topic_of
from tailrace.model.names import some
from tailrace.model.routes import Route
from tailrace.model.schema import TableId
from tailrace.model.style import Style

# Names that stand for any, to see what a transform does with them.
_ANY = TableId("zqdatabaseqz", "zqtableqz", "zqschemaqz")
_LEVELS = {"postgres": ("{schema}", "{table}"), "sqlserver": ("{database}", "{schema}", "{table}")}


@dataclass(frozen=True, slots=True)
class Router:
    applies: Callable[[str], bool]
    pattern: re.Pattern[str]
    replacement: str
    renames_schemas: bool = False
    names_table: bool = False  # in the key

    def topic(self, topic: str) -> str:
        fits = self.applies(topic) and self.pattern.fullmatch(topic)
        return replaced(self.pattern, self.replacement, topic) if fits else topic


class Naming:
    def __init__(self, given: Foreign, kind: str, prefix: str) -> None:
        self._given, self._prefix, self._kind = given, prefix, kind
        self._levels = _LEVELS.get(kind, ("{database}", "{table}"))
        self._plain = given.text("topic.delimiter", default=".").join((legal(prefix), *self._levels))
        self.routers: list[Router] = []

    def topic(self, table: TableId) -> str:
        """After the routers so far."""
        return self._course(_filled(self._plain, table))[0]

    def keys(self, tables: Sequence[TableId], family: str, shows_schemas: bool) -> dict[str, Any]:
        """Of a sink."""
        style = Style(topic_prefix=self._prefix, routes=tuple(self._routes(tables)))
        courses = {table: self._course(_filled(self._plain, table)) for table in tables}
        found: dict[str, Any] = {}
        if style.routes:
            found["route"] = [
                ({} if r.pattern == "*" else {"from": r.pattern}) | {"to": r.to} for r in style.routes
            ]
        self._differ("TOPICS DIFFER", [t for t in tables if topic_of(style, "", t).name != courses[t][0]])
        if family != "debezium":
            return found

        def misnamed(style: Style) -> list[TableId]:
            return [t for t in tables if shows_schemas and topic_of(style, "", t).stem != courses[t][1]]

        named = replace(style, schema_prefix=self._plain)
        identifies = self._kind == "postgres" and any(course[2] for course in courses.values())
        if identifies or len(misnamed(named)) < len(misnamed(style)):
            style, found["schema_prefix"] = named, self._plain
        self._differ("Schemas have other names", misnamed(style))
        self._differ(
            "KEYS AND PARTITIONS DIFFER, as a key names its table just where tables share a topic,",
            [t for t in tables if topic_of(style, "", t).mixed != courses[t][2]],
        )
        return found

    def moves(self, topic: str) -> bool:
        """Whether a topic that is no table's is renamed."""
        return any(not r.renames_schemas and r.topic(topic) != topic for r in self.routers)

    def _course(self, topic: str) -> tuple[str, str, bool]:
        """The topic, what its schemas' names start with, and whether keys name the table."""
        stem, identified = topic, False
        for router in self.routers:
            if (new := router.topic(topic)) != topic:
                topic, stem = new, new if router.renames_schemas else stem
                identified |= router.names_table
        return legal(topic), stem, identified

    def _template(self, like: TableId) -> str:
        topic = self.topic(like)
        for level, name in (("database", _ANY.database), ("schema", _ANY.schema), ("table", _ANY.name)):
            topic = topic.replace(name, f"{{{level}}}")
        return topic

    def _routes(self, tables: Sequence[TableId]) -> list[Route]:
        """One for all tables, after those for the databases and the tables that it does not fit."""
        general, found = self._template(_ANY), []
        ordered = sorted(tables, key=lambda table: (table.database, table.schema, table.name))
        for _, group in groupby(ordered, lambda table: (table.database, table.schema)):
            own = list(group)
            template = self._template(replace(own[0], name=_ANY.name))
            found += [Route(_pattern(t), self.topic(t)) for t in own if _filled(template, t) != self.topic(t)]
            if _filled(template, like := replace(own[0], name=_ANY.name)) != _filled(general, like):
                found.append(Route(_pattern(replace(like, name="*")), template))
        if found:
            self._given.note(
                "transforms", "The routes name present databases or tables. Add those made later."
            )
        usual = legal(self._prefix) + (
            ".{database}.{schema}.{table}" if tables[0].schema else ".{database}.{table}"
        )
        return found + [Route("*", general)] * (general != usual)

    def _differ(self, what: str, tables: Sequence[TableId]) -> None:
        if tables:
            self._given.note("transforms", f"{what} for {some(tables)}.")


def _filled(template: str, table: TableId) -> str:
    names = {"{database}": table.database, "{schema}": table.schema, "{table}": table.name}
    return legal(re.sub(r"\{\w+\}", lambda level: names.get(level[0], ""), template))


def _pattern(table: TableId) -> str:
    parts = (table.database, table.schema, table.name)
    return ".".join(re.sub(r"[.:{}]+|^\s|\s$", "*", part) for part in parts if part)
