"""Reading very many tables' definitions between steps, so that a restart need not wait for them.

All that this can find is DDL that was kept out of the log.
"""

from __future__ import annotations

import random
import time
from collections.abc import Iterable

from tailrace.model.schema import TableId
from tailrace.sources.mysql.catalog import Catalog, Definition, batches

FROM_TABLES = 2000  # fewer are read at once
_REST = 9  # times as long as a batch took


class Audit:
    def __init__(self, catalog: Catalog, tables: Iterable[TableId]) -> None:
        self._catalog = catalog
        found = list(batches(tables))
        first = random.randrange(len(found) or 1)  # so that many short runs still reach every table
        self._batches = found[first:] + found[:first]
        self._rested = time.monotonic()

    def next(self) -> dict[TableId, Definition | None]:
        """What the catalog now says of some more tables. Nothing while resting, or once all were given."""
        began = time.monotonic()
        if not self._batches or began < self._rested:
            return {}
        tables = self._batches.pop()
        definitions = self._catalog.definitions(tables)
        ended = time.monotonic()
        self._rested = ended + _REST * (ended - began)
        return {table: definitions.get(table) for table in tables}
