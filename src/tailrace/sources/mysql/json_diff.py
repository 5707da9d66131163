"""Applies the diffs that `binlog_row_value_options=PARTIAL_JSON` logs in place of a document."""

from __future__ import annotations

import json
import re
from collections.abc import Iterable
from typing import Any

_REPLACE, _INSERT, _REMOVE = range(3)
_LEG = re.compile(r'\.("(?:[^"\\]|\\.)*")|\.([^.\[]+)|\[(\d+)\]|\[last(?:-(\d+))?\]')


class _Number(str):
    """Kept as it was printed."""


def apply_diffs(document: str, diffs: Iterable[tuple[int, str, str | None]]) -> str:
    """Each diff is an operation, a path and a value. `LookupError` if one does not fit the document."""
    root = [_parse(document)]
    for operation, path, value in diffs:
        holder, place = _locate(root, path)
        if operation == _REMOVE and holder is not root:
            del holder[place]
        elif value is None or operation not in (_REPLACE, _INSERT):
            raise LookupError(operation)
        elif operation == _INSERT and isinstance(holder, list):
            holder.insert(max(place, 0), _parse(value))
        else:
            holder[place] = _parse(value)
    return _print(root[0])


def _locate(root: list[Any], path: str) -> tuple[Any, Any]:
    holder: Any = root
    place: Any = 0
    at = 1
    while at < len(path):
        if not (leg := _LEG.match(path, at)):
            raise LookupError(path)
        at, inner = leg.end(), holder[place]
        if leg[1] or leg[2]:
            if not isinstance(inner, dict):
                raise LookupError(path)
            holder, place = inner, json.loads(leg[1]) if leg[1] else leg[2]
        elif isinstance(inner, list):
            holder, place = inner, int(leg[3]) if leg[3] else len(inner) - 1 - int(leg[4] or 0)
        elif int(leg[3] or leg[4] or 0):  # anything else is its own first and last element
            raise LookupError(path)
    return holder, place


def _parse(text: str) -> Any:
    return json.loads(text, parse_float=_Number, parse_int=_Number)


def _print(value: Any) -> str:
    if isinstance(value, _Number):
        return value
    if isinstance(value, list):
        return "[" + ", ".join(map(_print, value)) + "]"
    if isinstance(value, dict):
        keys = sorted(value, key=lambda key: (len(key.encode()), key.encode()))
        return "{" + ", ".join(f"{_print(key)}: {_print(value[key])}" for key in keys) + "}"
    return json.dumps(value, ensure_ascii=False)
