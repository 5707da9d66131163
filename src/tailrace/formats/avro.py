"""Avro's names and constants, and the frame that a schema registry's readers expect."""

from __future__ import annotations

import json
import re
from collections.abc import Sequence
from typing import Any

PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")


def name(text: str) -> str:
    """As Debezium's `avro` adjustment has it: `_` for an illegal character, and before a leading digit."""
    return re.sub(r"[^A-Za-z0-9_]|^(?=[0-9]|\Z)", "_", text)


def full_name(text: str) -> str:
    *space, last = map(name, text.split("."))
    return ".".join([*space, f"{last}_" if last in PRIMITIVES else last])


def field_names(names: Sequence[str]) -> list[str]:
    """Legal and distinct. A name that is legal stays, and one that would become another's is numbered."""
    taken = {text for text in names if name(text) == text}
    result = []
    for text in names:
        if (legal := name(text)) != text:
            stem, number = legal, 1
            while legal in taken:
                number += 1
                legal = f"{stem}_{number}"
            taken.add(legal)
        result.append(legal)
    return result


def record(full: str, fields: Sequence[dict[str, Any]]) -> dict[str, Any]:
    space, _, last = full_name(full).rpartition(".")
    return {"type": "record", "name": last, **({"namespace": space} if space else {}), "fields": list(fields)}


def text(schema: object) -> str:
    return json.dumps(schema, separators=(",", ":"), ensure_ascii=False)


def long(value: int) -> bytes:
    zigzag, encoded = value << 1 ^ value >> 63, bytearray()
    while zigzag >= 128:
        encoded.append(zigzag & 127 | 128)
        zigzag >>= 7
    return bytes([*encoded, zigzag])


def string(value: str) -> bytes:
    return long(len(encoded := value.encode())) + encoded


def frame(schema_id: int) -> bytes:
    """What precedes a datum in Confluent's wire format."""
    return b"\0" + schema_id.to_bytes(4, "big")
