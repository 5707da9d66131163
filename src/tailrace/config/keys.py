"""Which keys exist and what shape their values have. Values are checked after `${...}` is filled in."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Collection
from dataclasses import replace
from difflib import get_close_matches
from typing import Any, ClassVar

from pydantic import BaseModel, ValidationError

from tailrace.config.document import Node

ADDRESS = re.compile(r"(?:(?P<host>\[[0-9A-Fa-f:.]+\]|[\w.-]*):)?(?P<port>\d{1,5})", re.ASCII)


class Section(BaseModel, defer_build=True):
    misplaced: ClassVar[dict[str, str]] = {}  # keys that people look for here, each with what to do
    open_ended: ClassVar[bool] = False

    @classmethod
    def check(cls, node: Node) -> dict[str, Node]:
        """The keys of `node` that have a value, once they are known to be right."""
        if not isinstance(node.value, dict):
            raise node.error("Expected 'key: value' lines", f"The keys here: {', '.join(cls.model_fields)}.")
        for name, child in node.value.items():
            if name in cls.misplaced:
                raise child.error("This key does not belong here", cls.misplaced[name])
            if name not in cls.model_fields:
                cls._check_unknown(name, child)
        try:
            cls.model_validate(node.plain())
        except ValidationError as error:  # its own text would quote the input
            first = error.errors()[0]
            if first["type"] == "missing":
                raise node.error(f"The key '{first['loc'][0]}' is missing", "Add it.") from None
            wanted = cls.model_fields[str(first["loc"][0])].annotation
            shape = (
                _SHAPES.get(wanted, "one value")
                if len(first["loc"]) == 1 or wanted == _Texts
                else "one value"
            )
            raise node.at(first["loc"]).error(
                f"Expected {shape}", "Put quotes around text that starts with [ or { or contains ': '."
            ) from None
        return {name: child for name, child in node.value.items() if child.value is not None}

    @classmethod
    def _check_unknown(cls, name: str, child: Node) -> None:
        guess = get_close_matches(name.lower(), cls.model_fields, 1, 0.75 if cls.open_ended else 0.6)
        if name == "uri" or guess or not cls.open_ended:
            hint = f"Did you mean '{guess[0] if guess else 'url'}'?"
            known = f"Check its indentation. The keys here: {', '.join(cls.model_fields)}."
            raise child.error("Unknown key", hint if guess or cls.open_ended else known)


_Texts = str | list[str]
_SHAPES: dict[Any, str] = {_Texts: "a pattern or a list of patterns", dict[str, str]: "'key: value' lines"}


class Top(Section):
    journal: str = ""
    source: Any = None
    sources: Any = None
    sink: Any = None
    sinks: Any = None
    views: Any = None
    serve: Any = None
    monitor: Any = None
    retention: Any = None
    spark: Any = None


class Source(Section):
    url: str
    password: str = ""
    tables: str | list[str] = ""
    exclude: str | list[str] = ""
    snapshot: str = ""
    start_at: str = ""
    repair: Any = None
    reads: Any = None
    signal_table: str = ""
    columns: Any = None
    hash_key: str = ""
    ssh: Any = None


class Ssh(Section):
    host: str
    user: str
    port: str = ""
    key_file: str = ""
    key: str = ""
    passphrase: str = ""
    password: str = ""
    agent: str = ""
    known_hosts: str = ""
    host_key: str | list[str] = ""


class Repair(Section):
    every: str = ""
    stale_every: str = ""
    approval: str = ""


class Retention(Section):
    history: str = ""
    limit: str = ""


class Reads(Section):
    parallel: str = ""
    rate: str = ""


class Sink(Section):
    misplaced = {
        "columns": "Put it under the source, or give this sink a transform with a projection.",
        **dict.fromkeys(("projection", "filter", "contract"), "Put it in a transform, with a table."),
    }
    open_ended = True  # the sink itself checks the other keys
    url: str = ""
    catalog: str = ""
    python: str = ""
    route: Any = None
    transform: Any = None
    tables: str | list[str] = ""
    exclude: str | list[str] = ""
    password: str = ""
    every: str = ""
    mode: str = ""
    schema_changes: str = ""
    dropped_columns: str = ""
    ssh: Any = None
    outbox: Any = None


class Serve(Section):
    open_ended = True  # the format's keys
    listen: str = ""
    advertise: str = ""
    route: Any = None
    tls: Any = None
    users: Any = None
    outbox: Any = None


class Monitor(Section):
    listen: str = ""
    token: str = ""
    webhook: str = ""
    logs: str = ""


class Outbox(Section):
    tables: str | list[str]
    topic: str = ""
    key: str = ""
    payload: str = ""
    headers: dict[str, str] = {}
    envelope: dict[str, str] = {}
    snapshots: str = ""


class Tls(Section):
    certificate: str
    key: str


class User(Section):
    password: str
    topics: str | list[str] = ""


class Route(Section):
    to: str
    removed: str = ""

    @classmethod
    def check(cls, node: Node) -> dict[str, Node]:
        """`from` cannot be the name of a field."""
        if not isinstance(node.value, dict):
            raise node.error(
                "Expected a route", 'Write it as {from: "tenant_{tenant}.{table}", to: "saas.{table}"}.'
            )
        for name, child in node.value.items():
            if name in ("from", "to") and not isinstance(child.value, str):
                raise child.error("Expected a table's name", "Put quotes around one that starts with { or *.")
            if name != "from" and get_close_matches(name.lower(), ["from"], 1, 0.7):
                raise child.error("Unknown key", "Did you mean 'from'?")
        rest = {name: child for name, child in node.value.items() if name != "from"}
        return node.value | super().check(replace(node, value=rest))


class Transform(Section):
    table: str
    projection: str | list[str] = ""
    filter: str = ""
    python: str = ""
    contract: Any = None
    mode: str = ""
    partition_by: Any = None


class Spark(Section):
    tasks: str = ""
    master: str = ""
    conf: dict[str, str] = {}


def choice(node: Node, text: str, allowed: Collection[str]) -> Any:
    word = unicodedata.normalize("NFKC", text).strip().lower()
    if word in allowed:
        return word
    use = f"Use {' or '.join(allowed)}."
    guess = get_close_matches(word, allowed, 1)
    shown = f" '{text}'" if re.fullmatch(r"[\w-]{1,30}", text) else ""
    raise node.error(f"Unknown choice{shown}", f"Did you mean '{guess[0]}'?" if guess else use)


_UNITS = {
    **dict.fromkeys(("ms", "millisecond", "milliseconds"), 0.001),
    **dict.fromkeys(("s", "sec", "secs", "second", "seconds"), 1),
    **dict.fromkeys(("m", "min", "mins", "minute", "minutes"), 60),
    **dict.fromkeys(("h", "hr", "hrs", "hour", "hours"), 3600),
    **dict.fromkeys(("d", "day", "days"), 86400),
}


def seconds(node: Node, text: str) -> float:
    """A duration such as `90`, `1m`, `1h30m` or `5 minutes`."""
    number = r"\d{1,12}(?:\.\d+)?"
    if re.fullmatch(number, text.strip()):
        return float(text)
    part = rf"({number})\s*([a-z]+)\s*"
    parts = re.findall(part, text.lower())
    if not re.fullmatch(f"(?:{part})+", text.strip().lower()) or any(u not in _UNITS for _, u in parts):
        raise node.error("This is not a duration", "Write one such as 500ms, 30s, 1m, 2h or 1d.")
    return sum(float(count) * _UNITS[unit] for count, unit in parts)


def whole_number(node: Node, text: str, most: int) -> int:
    if not re.fullmatch(r"\d{1,9}", text.strip(), re.ASCII) or not 1 <= int(text) <= most:
        raise node.error(f"This is not a whole number from 1 to {most}", "Write one such as 4.")
    return int(text)


def byte_size(node: Node, text: str) -> int:
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([mgtp])(i?)b?", text.strip().lower())
    if not found or float(found[1]) == 0:
        raise node.error("This is not a size", "Write one such as 500MB, 100GB or 2TiB.")
    return int(float(found[1]) * (1024 if found[3] else 1000) ** ("mgtp".index(found[2]) + 2))


def byte_rate(node: Node, text: str) -> int:
    """Bytes a second, from `20MB/s`, `20 MiB` and the like."""
    found = re.fullmatch(r"(\d{1,9}(?:\.\d+)?)\s*([kmg])(i?)b(?:/s)?", text.strip().lower())
    if not found:
        raise node.error("This is not a rate", "Write one such as 500kB/s or 20MB/s.")
    rate = int(float(found[1]) * (1024 if found[3] else 1000) ** ("kmg".index(found[2]) + 1))
    if rate < 100_000:
        raise node.error("At this rate a server would give up on a read", "Allow 100kB/s or more.")
    return rate
