"""Values of Connect's types as JSON or as Avro. What is the same in every message is encoded only once."""

from __future__ import annotations

import json
import re
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import cached_property, lru_cache
from itertools import groupby
from typing import Any, Protocol

import pyarrow as pa

from tailrace.formats import _avro, _json, avro
from tailrace.formats._parts import Joined, Part
from tailrace.formats.debezium.connect import Type, avro_schema, json_schema
from tailrace.model.stream import Registry


@dataclass(frozen=True, slots=True)
class Slot:
    """Stands for a value that differs between messages."""

    name: str
    optional: bool = False  # set from its type


class Syntax(Protocol):
    null: bytes
    present: bytes  # precedes an optional value that is not null

    def pieces(self, of: Type, value: Any) -> Iterator[bytes | Slot]:
        """A struct's value is a dictionary, which may leave out what is null."""

    def cells(self, values: pa.Array, optional: bool) -> Part: ...

    def number(self, value: int) -> bytes: ...


class _Json:
    null, present = b"null", b""

    def pieces(self, of: Type, value: Any) -> Iterator[bytes | Slot]:
        if isinstance(value, Slot):
            yield value
        elif isinstance(value, dict):
            yield b"{"
            for i, (name, field) in enumerate(of.fields):
                yield b"," * bool(i) + _name(name)
                yield from self.pieces(field, value.get(name))
            yield b"}"
        elif isinstance(value, list) and of.items:
            yield b"["
            for i, item in enumerate(value):
                yield b"," * bool(i)
                yield from self.pieces(of.items, item)
            yield b"]"
        else:
            yield _java(value)

    def cells(self, values: pa.Array, optional: bool) -> Part:
        return _json.Cells(values, "java")

    def number(self, value: int) -> bytes:
        return b"%d" % value


class _Avro:
    null, present = b"\0", b"\2"

    def pieces(self, of: Type, value: Any) -> Iterator[bytes | Slot]:
        if value is None:
            assert of.optional and of.default is None
            yield self.null
            return
        if isinstance(value, Slot) and of.default is None:
            yield Slot(value.name, of.optional)
            return
        if of.optional:  # a type with a default comes first in its union, and is never null here
            yield self.present if of.default is None else b"\0"
        if isinstance(value, Slot):
            yield value
        elif isinstance(value, dict):
            for name, field in of.fields:
                yield from self.pieces(field, value.get(name))
        elif isinstance(value, list) and of.items:
            yield avro.long(len(value)) * bool(value)
            for item in value:
                yield from self.pieces(of.items, item)
            yield b"\0"
        elif isinstance(value, str):
            yield avro.string(value)
        else:
            yield bytes([value]) if isinstance(value, bool) else avro.long(value)

    def cells(self, values: pa.Array, optional: bool) -> Part:
        return _avro.Cells(values, optional)

    def number(self, value: int) -> bytes:
        return avro.long(value)


JSON: Syntax = _Json()
AVRO: Syntax = _Avro()

Lookup = Callable[[Slot], bytes | Part]


class Template:
    def __init__(self, syntax: Syntax, of: Type, value: Any) -> None:
        self.type = of
        self._pieces: list[Any] = []
        for fixed, run in groupby(syntax.pieces(of, value), lambda piece: isinstance(piece, bytes)):
            pieces: list[Any] = list(run)
            self._pieces += [b"".join(pieces)] if fixed else pieces

    def fill(self, lookup: Lookup, before: bytes = b"", after: bytes = b"") -> Part:
        return Joined([before, *(p if type(p) is bytes else lookup(p) for p in self._pieces), after])

    @cached_property
    def json_opening(self) -> bytes:
        return b'{"schema":%s,"payload":' % _java(json_schema(self.type))

    @cached_property
    def avro_schema(self) -> str:
        return avro.text(avro_schema(self.type))


@dataclass(frozen=True, slots=True)
class Converter:
    """Makes a whole key or value."""

    syntax: Syntax
    schemas: bool  # of JSON
    registry: Registry | None

    def message(self, template: Template, subject: str, lookup: Lookup) -> Part:
        if self.syntax is AVRO:
            assert self.registry is not None
            return template.fill(lookup, avro.frame(self.registry.id(subject, template.avro_schema)))
        return template.fill(lookup, template.json_opening, b"}") if self.schemas else template.fill(lookup)


@lru_cache(maxsize=16_384)
def _name(name: str) -> bytes:
    return _java(name) + b":"


def _java(value: object) -> bytes:
    """As `Cells` in that style."""
    text = json.dumps(value, separators=(",", ":"), ensure_ascii=False)
    return re.sub(r"\\u00..|\\.|[\U00010000-\U0010ffff]", _escape, text).encode()


def _escape(found: re.Match[str]) -> str:
    escaped = found[0] if found[0].isascii() else json.dumps(found[0])[1:-1]
    return escaped if len(escaped) == 2 else escaped.upper().replace("U", "u")
