"""Rows inserted into a signal table, laid out as Debezium's is, become signals and go no further."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from typing import Any, get_args

import pyarrow as pa

from tailrace.capture.feed import Feed
from tailrace.journal.signals import Action, Signal, Signals, signal_id
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import TableId

MOST_DATA = 64 << 10
_ALIASES = {"execute-snapshot": "snapshot"}
_WATERMARKS = ("snapshot-window-open", "snapshot-window-close")  # of a Debezium that shares the table

_Row = tuple[TableId, int, int, list[Any]]  # with its order, its transaction, and its id, type and data


class Tap:
    """The table is in no bookmark, so its source finds it anew at every start."""

    def __init__(self, feed: Feed, captured: Iterable[TableId]) -> None:
        self._feed = feed
        self._ours = feed.source.tables.is_signal_table
        self._fragments: dict[str, list[_Row]] = {}
        self._owed = [events.Gone(t, "it is the signal table") for t in captured if self._ours(t)]

    def take(self, step: events.Step) -> events.Step:
        """The signals are stored before the step's position is. Their ids make a replay harmless."""
        if not self._feed.source.tables.signals:
            return step
        owed, self._owed = self._owed, []
        return replace(step, events=[*owed, *filter(None, map(self._pass, step.events))])

    def _pass(self, event: events.Event) -> events.Event | None:
        match event:
            case events.Changes(rows, transactions):
                self._send(self._inserted(rows), transactions)
                return replace(event, rows=[each for each in rows if not self._ours(each.table)])
            case events.Fragment(name, rows):
                self._fragments.setdefault(name, []).extend(self._inserted(rows))
                return replace(event, rows=[each for each in rows if not self._ours(each.table)])
            case events.Committed(name, transactions):
                self._send(self._fragments.pop(name, []), transactions)
            case events.Aborted(name, order):
                if kept := [row for row in self._fragments.pop(name, []) if row[1] < order]:
                    self._fragments[name] = kept
            case events.Prepared() | events.Notice():
                pass
            case events.Unreadable(table, cause) if self._ours(table):
                return events.Notice(f"Signals in {table} may have been missed: {cause}")
            case _ if self._ours(event.table):
                return None
        return event

    def _inserted(self, batches: Sequence[events.Rows]) -> Iterator[_Row]:
        for rows in (rows for rows in batches if self._ours(rows.table)):
            fields = ["op", "order", "transaction", *(column.field for column in rows.schema.columns[:3])]
            for row in rows.batch.select(fields).to_pylist():
                op, order, transaction, *cells = row.values()
                if op == Op.INSERT:
                    yield rows.table, order, transaction, cells

    def _send(self, rows: Iterable[_Row], transactions: pa.RecordBatch) -> None:
        source = self._feed.source
        for table, _, transaction, cells in sorted(rows, key=lambda row: row[1]):
            label, kind, data = (str(cell or "") for cell in [*cells, None, None][:3])
            if kind in _WATERMARKS:
                continue
            commit = transactions.slice(transaction, 1).to_pylist()[0]
            unique = hashlib.sha256(repr((source.name, table, commit["id"], cells)).encode()).hexdigest()
            when = int(commit["commit_time"].timestamp() * 1000) if commit["commit_time"] else 0
            # Where each tenant has a signal table, none may act on another's database.
            names = source.tables.signals.split(".")
            within = "" if len(names) > 1 and names[0] == table.database else table.database
            action = _ALIASES.get(kind, kind)[:60]
            signal = Signal(action, (), signal_id(when, unique), source=source.name, within=within)
            try:
                signal = replace(signal, label=label[:100], patterns=_patterns(action, data))
            except ValueError as error:
                signal = replace(signal, label=label[:100], refused=str(error))
            Signals(self._feed.track.journal.store).send(signal)


def _patterns(action: str, data: str) -> tuple[str, ...]:
    if action not in get_args(Action):
        raise ValueError(f"its type is none of execute-snapshot, {', '.join(get_args(Action))}.")
    form = 'its data must be JSON of up to 64 kB, such as {"data-collections": ["shop.orders"]}.'
    try:
        fields = json.loads(data) if len(data) <= MOST_DATA else None
    except (ValueError, RecursionError):
        raise ValueError(form) from None
    names = fields.get("data-collections") if isinstance(fields, dict) else None
    if not names or not isinstance(names, list) or not all(isinstance(name, str) and name for name in names):
        raise ValueError(form)
    assert fields is not None
    if fields.get("additional-conditions") or fields.get("additional-condition"):
        raise ValueError("only whole tables are read. Leave out its additional conditions.")
    return tuple(map(_glob, names))


def _glob(name: str) -> str:
    """Debezium's names are regular expressions, but people write `db.table`, `db\\.table` or `db\\..*`."""
    glob = re.sub(r"(?<=\\\.)\.\*|(?<=\.)\.\*|^\.\*", "*", name).replace("\\.", ".").replace('"', "")
    glob = re.sub(r"(?<=[_-])\.[*+]", "*", glob)
    if re.search(r"[\\()|^+{]", glob) or not glob.isprintable():
        raise ValueError("a name in it is a regular expression. List the tables, or write * for any text.")
    return glob
