"""A journal that is written by hand, for the sinks that `send_due` feeds."""

from dataclasses import replace

import pyarrow as pa

from tailrace.capture.scribe import Scribe
from tailrace.journal.records import Group, Piece
from tailrace.journal.requests import Request, Resume
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.reconcile.attempt import Attempt
from tests.memory import SCHEMA, batch, step, transaction


def insert(table, key, text="a"):
    return table, (Op.INSERT, key, text, 0)


def update(table, old, new, text="a", to="b"):
    return table, (Op.BEFORE, old, text, 0), (Op.AFTER, new, to, 0)


def delete(table, key, text="a"):
    return table, (Op.DELETE, key, text, 0)


class History:
    def __init__(self, track, *tables, schema=SCHEMA):
        self.track, self.journal, self.schemas = track, track.journal, dict.fromkeys(tables, schema)
        self.journal.save_kinds({"main": "mysql"})
        self._scribe, self._count = Scribe(track), 0
        self.write(*(events.Found(table, schema, empty=True) for table in tables))

    def write(self, *happened):
        self._scribe.write(step(*happened))

    def commit(self, *transactions):
        """Lists of changes, in one group. Their ids count from 1."""
        ids = pa.concat_batches([self._next() for _ in transactions])
        self.write(events.Changes(self._rows(transactions)[0], ids))

    def commit_large(self, *fragments):
        happened, order = [], 0
        for changes in fragments:
            rows, order = self._rows([changes], order)
            happened.append(events.Fragment("large", rows))
        self.write(*happened, events.Committed("large", self._next()))

    def truncate(self, table):
        self.write(events.Truncated(table, self._next()))

    def alter(self, table, schema):
        self.schemas[table] = schema
        self.write(events.Altered(table, schema))

    def snapshot(self, table, *chunks):
        """Of a new table, from lists of keys."""
        self.schemas[table] = SCHEMA
        self.write(events.Found(table, SCHEMA))
        state = self.track.state().tables[table]
        attempt, head = Attempt.to_repair(self.track, state), self.track.head()
        read = (pa.table(batch([(Op.READ, key, "a", 0) for key in keys])) for keys in chunks)
        pieces = [replace(piece, distinct=True) for rows in read for piece in attempt.write([rows])]
        groups = tuple(Group((piece,)) for piece in (Piece(table, state.schema), *pieces))
        self._scribe.write(step(), [Request(resume=(Resume(table, state.epoch, head, head, groups),))])

    def _next(self):
        self._count += 1
        return transaction(str(self._count))

    def _rows(self, transactions, order=0):
        found = {}
        for index, changes in enumerate(transactions):
            for table, *images in changes:
                for image in images:
                    found.setdefault(table, []).append((index, order, image))
                    order += 1
        made = []
        for table, listed in found.items():
            indexes, orders, images = zip(*listed, strict=True)
            rows = batch(images, self.schemas[table]).set_column(
                1, "transaction", pa.array(indexes, pa.int32())
            )
            made.append(
                events.Rows(table, self.schemas[table], rows.set_column(2, "order", pa.array(orders)))
            )
        return made, order
