"""Records as JSON, and small files that hold one."""

from __future__ import annotations

from functools import cache
from typing import Any, TypeVar

from pydantic import TypeAdapter, ValidationError

from tailrace.journal.store import Store
from tailrace.model.errors import Damaged

T = TypeVar("T")


def damaged(store: Store, name: str, how: str) -> Damaged:
    return Damaged(
        f"The journal file {store.root}/{name} is damaged: {how}",
        "Restore it from a backup, or start a new journal with an empty destination.",
    )


@cache
def _adapter(kind: type) -> TypeAdapter[Any]:
    return TypeAdapter(kind)


def dump(record: object) -> bytes:
    kind: type = type(record)
    return _adapter(kind).dump_json(record, exclude_defaults=True)


def parse(kind: type[T], data: bytes, store: Store, name: str) -> T:
    key: type = kind
    try:
        record: T = _adapter(key).validate_json(data)
    except ValidationError:
        raise damaged(store, name, "it does not follow the format") from None
    return record


def load(kind: type[T], store: Store, name: str) -> T | None:
    """The record in a file, or None if there is no such file."""
    try:
        return parse(kind, store.read(name), store, name)
    except FileNotFoundError:
        return None
