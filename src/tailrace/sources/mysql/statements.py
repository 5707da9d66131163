"""Which tables a logged statement may touch, and how. Whatever is not recognised counts as the worst case."""

from __future__ import annotations

import re
from collections.abc import Iterator
from dataclasses import dataclass, field
from enum import Enum, auto
from functools import cache
from typing import NamedTuple

from tailrace.model.schema import TableId

_ANSI_QUOTES, _NO_BACKSLASH_ESCAPES = 1 << 2, 1 << 20
_OBJECTS = {"TABLE", "TABLES", "INDEX", "DATABASE", "SCHEMA"}
_PROGRAMS = {"VIEW", "TRIGGER", "FUNCTION", "PACKAGE"}  # through which a statement can write other tables
_OTHER_OBJECTS = {"USER", "ROLE", "PROCEDURE", "EVENT", "SERVER", "TABLESPACE", "LOGFILE", "INSTANCE"}
_OTHER_OBJECTS |= {"REFERENCE", "RESOURCE", "LIBRARY", "TEMPORARY", "SEQUENCE"}
_INERT = {"GRANT", "REVOKE", "ANALYZE", "OPTIMIZE", "FLUSH", "SET", "INSTALL", "UNINSTALL", ""}
_INDEXES = {"INDEX", "KEY", "FULLTEXT", "SPATIAL", "FOREIGN", "CHECK"}
_OPTIONS = {"COMMENT", "ALGORITHM", "LOCK", "AUTO_INCREMENT", "FORCE", "ENGINE", "ROW_FORMAT", "ENABLE"}
_OPTIONS |= {"DISABLE", "KEY_BLOCK_SIZE", "STATS_PERSISTENT", "STATS_AUTO_RECALC", "STATS_SAMPLE_PAGES"}
_OPTIONS |= {"DEFAULT", "CHARACTER", "CHARSET", "COLLATE"}  # for columns yet to be added
_FILLS_ROWS = {"AS", "GENERATED", "AUTO_INCREMENT", "SERIAL", "PRIMARY"}


@dataclass(frozen=True, slots=True)
class Statement:
    text: str
    database: str = ""  # the session's default
    sql_mode: int = 0
    databases: frozenset[str] | None = None  # all that it used, triggers included, if the server listed them
    thread_specific: bool = False  # it may name a temporary table


class Effect(Enum):
    CREATED = auto()  # with no rows
    MAYBE_CREATED = auto()  # IF NOT EXISTS
    TRUNCATED = auto()
    DROPPED = auto()
    INDEXED = auto()  # no column or key can be new
    KEPT = auto()  # old rows keep their values, if the catalog bears out the `ColumnChanges`
    CHANGED = auto()
    WRITTEN = auto()  # rows changed with no images


@dataclass(slots=True)
class ColumnChanges:
    """Names are in lower case."""

    added: list[str] = field(default_factory=list)
    dropped: list[str] = field(default_factory=list)
    renamed: dict[str, str] = field(default_factory=dict)
    redefined: list[str] = field(default_factory=list)


@dataclass(slots=True)
class Reading:
    effects: dict[TableId, Effect] = field(default_factory=dict)
    columns: ColumnChanges = field(default_factory=ColumnChanges)
    relinks: bool = False  # foreign keys may differ afterwards
    unlinks: bool = False  # one may have been dropped
    dropped_database: str | None = None
    writes: bool = False  # so triggers, views and stored functions may write further tables
    targets: list[TableId] = field(default_factory=list)  # of a write, if they are all known
    functions: set[str] = field(default_factory=set)
    changes_programs: bool = False


class _Token(NamedTuple):
    word: str  # a keyword in capitals, or punctuation; empty for what is quoted
    name: str | None  # if it could be an identifier


@cache
def _lexer(ansi_quotes: bool, backslashes: bool) -> re.Pattern[str]:
    def quoted(mark: str, escapes: bool) -> str:
        inside = rf"[^{mark}\\]++|\\.|{mark}{mark}" if escapes else f"[^{mark}]++|{mark}{mark}"
        return f"{mark}(?:{inside})*+{mark}"

    names = [quoted("`", False), *[quoted('"', False)] * ansi_quotes]
    texts = [quoted(mark, backslashes) for mark in ("'" if ansi_quotes else "'\"")]
    # The server turns the versioned comments that it skipped into plain ones, so the rest are code.
    skipped = r"[ \t-\r]+|/\*M?!(?:\d{6}(?=\s)|\d{5})?|/\*.*?\*/|\*/(?!\*)|(?:\#|--(?=[\0- ]|$))[^\n]*"
    word = r"[0-9A-Za-z_$\x80-\U0010ffff]+"
    return re.compile(f"{skipped}|({'|'.join(names)})|({'|'.join(texts)})|({word})|(.)", re.DOTALL)


def _tokens(statement: Statement) -> Iterator[_Token]:
    lexer = _lexer(bool(statement.sql_mode & _ANSI_QUOTES), not statement.sql_mode & _NO_BACKSLASH_ESCAPES)
    qualified = False
    for found in lexer.finditer(statement.text):
        name, text, word, mark = found.groups()
        if name:
            yield _Token("", name[1:-1].replace(name[0] * 2, name[0]))
        elif word:
            is_name = qualified or statement.text.startswith(".", found.end()) or not word.isascii()
            yield _Token("" if is_name else word.upper(), word)
        elif text or mark:
            yield _Token(mark or "", None)
        else:
            continue
        qualified = mark == "."


def read_statement(statement: Statement) -> Reading:
    reader = _Reader(statement)
    try:
        reader.read()
    except (IndexError, ValueError):
        reader.reading = Reading(dict.fromkeys(reader.mentioned(), Effect.CHANGED), writes=True)
    return reader.reading


class _Reader:
    def __init__(self, statement: Statement) -> None:
        self.statement = statement
        self.tokens = list(_tokens(statement))
        self.words = [token.word for token in self.tokens]
        self.at = 0
        self.reading = Reading()

    def read(self) -> None:
        if self.skip("SET", "STATEMENT"):  # MariaDB's settings for one statement
            self.seek({"FOR"})
            del self.tokens[: self.at], self.words[: self.at]
        verb = self.words[0] if self.words else ""
        self.at = 1
        if verb in _INERT:
            return
        if verb == "TRUNCATE":
            self.skip("TABLE")
            effect = Effect.CHANGED if self.statement.thread_specific else Effect.TRUNCATED
            self.reading.effects[self.table()] = effect
        elif verb in ("CREATE", "ALTER", "DROP", "RENAME"):
            self.definition(verb)
        elif verb == "REPAIR":
            self.reading.effects = dict.fromkeys(self.mentioned(), Effect.CHANGED)
        else:
            self.write(verb)

    def definition(self, verb: str) -> None:
        kind = self.seek(_OBJECTS | _PROGRAMS | _OTHER_OBJECTS)
        effects = self.reading.effects
        self.reading.changes_programs = kind in _PROGRAMS
        if kind not in _OBJECTS:
            return
        self.reading.relinks = bool(
            {"REFERENCES", "FOREIGN", "CONSTRAINT", "RENAME", "CHANGE"} & {*self.words}
        )
        conditional = self.skip("IF", "EXISTS") or self.skip("IF", "NOT", "EXISTS")
        if kind in ("DATABASE", "SCHEMA"):
            drops = verb == "DROP" or self.words[1:3] == ["OR", "REPLACE"]
            self.reading.dropped_database = self.name() if drops else None
        elif kind == "INDEX":
            self.seek({"ON"})
            effects[self.table()] = Effect.KEPT if "UNIQUE" in self.words[:4] else Effect.INDEXED
        elif verb == "CREATE":
            self.create(conditional)
        elif verb == "ALTER":
            self.alter()
        else:
            while not effects or self.skip(","):
                effects[self.table()] = Effect.DROPPED
                if verb == "RENAME":
                    self.seek({"TO"})
                    effects[self.table()] = Effect.CHANGED

    def create(self, conditional: bool) -> None:
        table, rest = self.table(), set(self.words[self.at :])
        # With row logging, CREATE TABLE ... SELECT is logged without its query, and its rows follow.
        if rest & {"SELECT", "TABLE", "ROW", "UNION", "CONNECTION", "FEDERATED"}:
            self.reading.effects[table] = Effect.CHANGED
        else:
            self.reading.effects[table] = Effect.MAYBE_CREATED if conditional else Effect.CREATED

    def alter(self) -> None:
        table, effects = self.table(), self.reading.effects
        # MariaDB's IGNORE deletes the rows that a new unique key would refuse.
        found, others = [Effect.CHANGED] * ("IGNORE" in self.words[: self.at]), {}
        self.at += (
            2
            if self.words[self.at : self.at + 1] == ["WAIT"]
            else self.words[self.at : self.at + 1] == ["NOWAIT"]
        )
        for start, end in self.clauses(self.at, len(self.tokens)):
            words = self.words[start:end]
            self.at = start + 1
            if words[0] == "RENAME" and words[1] not in ("COLUMN", "INDEX", "KEY"):
                _ = self.skip("TO") or self.skip("AS") or self.skip("=")
                others[self.table()] = Effect.CHANGED
                found.append(Effect.DROPPED)
            elif "TABLE" in words:  # EXCHANGE PARTITION
                self.seek({"TABLE"})
                others[self.table()] = Effect.CHANGED
                found.append(Effect.CHANGED)
            else:
                found.append(self.clause(words, end))
        if set(self.reading.columns.added) & set(self.reading.columns.redefined):
            found.append(Effect.CHANGED)  # which default did rows get?
        worst = (Effect.DROPPED, Effect.CHANGED, Effect.KEPT)
        effects[table] = next((effect for effect in worst if effect in found), Effect.INDEXED)
        effects.update(others)

    def clause(self, words: list[str], end: int) -> Effect:
        verb, what = [*words, ""][:2]
        engines = {
            words[i + 1 + (words[i + 1] == "=")] for i, word in enumerate(words[:-1]) if word == "ENGINE"
        }
        if "PARTITION" in words or engines - {"INNODB"}:
            return Effect.CHANGED
        self.reading.unlinks |= verb == "DROP" and what in ("FOREIGN", "CONSTRAINT")
        if "CONVERT" in words:
            return Effect.CHANGED
        if verb in _OPTIONS or (verb in ("ADD", "DROP", "RENAME", "ALTER") and what in _INDEXES):
            return Effect.INDEXED
        if verb in ("ADD", "DROP", "ALTER") and what in ("CONSTRAINT", "UNIQUE"):
            return Effect.KEPT if "PRIMARY" not in words else Effect.CHANGED
        if _FILLS_ROWS.intersection(words) or verb not in (
            "ADD",
            "DROP",
            "RENAME",
            "CHANGE",
            "MODIFY",
            "ALTER",
        ):
            return Effect.CHANGED
        self.skip("COLUMN")
        _ = self.skip("IF", "EXISTS") or self.skip("IF", "NOT", "EXISTS")
        self.column(verb, end)
        return Effect.KEPT

    def column(self, verb: str, end: int) -> None:
        changes = self.reading.columns
        if verb == "ADD":
            several = self.words[self.at] == "("
            for start, _ in self.clauses(self.at + 1, end - 1) if several else [(self.at, end)]:
                self.at = start
                changes.added.append(self.name().lower())
        elif verb == "DROP":
            changes.dropped.append(self.name().lower())
        else:
            changes.redefined.append(name := self.name().lower())
            if verb == "CHANGE" or (verb == "RENAME" and self.skip("TO")):
                changes.renamed[name] = self.name().lower()

    def write(self, verb: str) -> None:
        reading = self.reading
        reading.writes = True
        calls = zip(self.tokens, self.words[1:], strict=False)
        reading.functions = {token.name for token, after in calls if token.name and after == "("}
        if verb == "LOAD":
            self.seek({"TABLE"})
        while self.words[self.at] in ("LOW_PRIORITY", "HIGH_PRIORITY", "DELAYED", "QUICK", "IGNORE", "INTO"):
            self.at += 1
        if verb in ("INSERT", "REPLACE", "LOAD"):
            reading.targets = [self.table()]
        elif verb == "UPDATE" or (verb == "DELETE" and self.skip("FROM")):
            table = self.table()
            after = self.words[self.at : self.at + 3]
            end = next(
                (i for i, word in enumerate(after) if word in ("SET", "WHERE", "ORDER", "LIMIT")), None
            )
            if (end is not None or len(after) < 3) and not {",", "JOIN", "STRAIGHT_JOIN", "USING"} & {
                *after[:end]
            }:
                reading.targets = [table]
        reading.effects = dict.fromkeys(reading.targets or self.mentioned(), Effect.WRITTEN)

    def mentioned(self) -> Iterator[TableId]:
        for i, token in enumerate(self.tokens):
            if token.name:
                yield TableId(self.statement.database, token.name)
                if i > 1 and self.words[i - 1] == "." and (database := self.tokens[i - 2].name):
                    yield TableId(database, token.name)

    def clauses(self, start: int, end: int) -> list[tuple[int, int]]:
        depth, edges = 0, [start - 1]
        for i in range(start, end):
            depth += (self.words[i] == "(") - (self.words[i] == ")")
            if self.words[i] == "," and not depth:
                edges.append(i)
        return [(a + 1, b) for a, b in zip(edges, [*edges[1:], end], strict=True) if a + 1 < b]

    def skip(self, *words: str) -> bool:
        found = tuple(self.words[self.at : self.at + len(words)]) == words
        self.at += found * len(words)
        return found

    def seek(self, words: set[str]) -> str:
        # The parts of DEFINER = user@host are not keywords.
        while self.words[self.at] not in words or self.words[self.at - 1] in ("=", "@"):
            self.at += 1
        self.at += 1
        return self.words[self.at - 1]

    def name(self) -> str:
        name = self.tokens[self.at].name
        if name is None:
            raise ValueError("a name was expected")
        self.at += 1
        return name

    def table(self) -> TableId:
        first = self.name()
        return TableId(first, self.name()) if self.skip(".") else TableId(self.statement.database, first)
