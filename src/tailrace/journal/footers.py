"""Parsing footers. One of 100,000 tables is parsed in runs, and once for all the readers in a process."""

from __future__ import annotations

import hashlib
import threading
from dataclasses import replace
from typing import Any

from tailrace.journal import codec
from tailrace.journal.records import Footer, Group, TableState
from tailrace.journal.store import Store
from tailrace.model.errors import Damaged

_RUN_BYTES = 256 << 10  # the parser's own tree is several times the size of its input
_SHARED_FROM = 4 << 20
_LISTS: tuple[tuple[str, Any, bytes], ...] = (
    ("groups", list[Group], b'{"pieces":'),
    ("tables", list[TableState], b'{"table":'),
)
_PARSING = threading.Lock()
_last: dict[bytes, Footer] = {}  # only one, by its digest


def parse_footer(encoded: bytes, store: Store, name: str) -> Footer:
    if len(encoded) < _SHARED_FROM:
        return _parse(encoded, store, name)
    digest = hashlib.sha256(encoded).digest()
    with _PARSING:
        if digest not in _last:
            _last.clear()
            _last[digest] = _parse(encoded, store, name)
        return _last[digest]


def _parse(encoded: bytes, store: Store, name: str) -> Footer:
    """A run that is cut anywhere but between two items of the list is no JSON, and is left to the rest."""
    if len(encoded) < _RUN_BYTES:
        return codec.parse(Footer, encoded, store, name)
    rest, runs = encoded, dict[str, list[Any]]()
    for field, kind, opening in _LISTS:
        key = b',"%s":[' % field.encode()
        if (found := rest.find(key + opening)) < 0 or not _is_outermost(rest[:found], store, name):
            continue
        first = start = found + len(key)
        while (cut := rest.find(b"," + opening, start + _RUN_BYTES)) > 0:
            try:
                runs.setdefault(field, []).extend(codec.parse(kind, b"[%s]" % rest[start:cut], store, name))
            except Damaged:
                break
            start = cut + 1
        rest = rest[:first] + rest[start:]
    footer = codec.parse(Footer, rest, store, name)
    whole: dict[str, Any] = {field: (*items, *getattr(footer, field)) for field, items in runs.items()}
    return replace(footer, **whole)


def _is_outermost(before: bytes, store: Store, name: str) -> bool:
    """A position may hold any JSON, and so a key that looks like the footer's own."""
    try:
        codec.parse(dict, before + b"}", store, name)
    except Damaged:
        return False
    return True
