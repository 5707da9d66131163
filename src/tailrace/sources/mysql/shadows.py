"""The working tables of online schema changes, which nobody wants copied."""

from __future__ import annotations

import re

from tailrace.model.schema import TableId
from tailrace.model.spec import Selection

# gh-ost's ghost, changelog, checkpoint and old table; pt-online-schema-change's new and old one.
_SHADOW = re.compile(r"_.+_(gho|ghc|ghk|del|new|old)", re.DOTALL)


def is_shadow(table: TableId, selection: Selection) -> bool:
    """A pattern that itself starts a table's name with `_` asks for such tables."""
    if not _SHADOW.fullmatch(table.name):
        return False
    asking = tuple(pattern for pattern in selection.include if pattern.startswith("_") or "._" in pattern)
    return table not in Selection(asking)
