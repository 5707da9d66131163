"""A database in memory, for driving the core through histories that a real server makes hard to arrange."""

import threading
import time
from contextlib import contextmanager
from datetime import UTC, datetime

import pyarrow as pa

from tailrace.model import events
from tailrace.model.changes import TRANSACTIONS, Op, batch_schema
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.source import KeyRange

TABLE = TableId("db", "t")
COLUMNS = [Column("id", "int64", "bigint"), Column("a", "string", "text"), Column("b", "int64", "bigint")]
SCHEMA = Schema.of(COLUMNS, ["id"])
KEYLESS = Schema.of(COLUMNS, [])
ABSENT = object()


def batch(images, schema=SCHEMA, order=0):
    """Images given as (op, *values), where a value may be ABSENT."""
    rows = []
    for i, (op, *values) in enumerate(images):
        mask = sum(1 << position for position, value in enumerate(values) if value is ABSENT)
        cells = {c.field: None if v is ABSENT else v for c, v in zip(schema.columns, values, strict=True)}
        rows.append(
            {"op": op, "transaction": 0, "order": order + i, "absent": bytes([mask]) if mask else None}
            | cells
        )
    return pa.RecordBatch.from_pylist(rows, batch_schema(schema))


def rows(*images, table=TABLE, schema=SCHEMA, order=0):
    return events.Rows(table, schema, batch(images, schema, order))


def transaction(name="1"):
    return pa.RecordBatch.from_pylist(
        [{"id": name, "commit_time": datetime(2026, 1, 2, tzinfo=UTC)}], TRANSACTIONS
    )


def changes(*images, **where):
    return events.Changes([rows(*images, **where)], transaction())


def step(*happened, at=0):
    return events.Step(happened, {"at": at})


class Memory:
    """Source, partition and log at once, for one table. With `sparse`, its log is like PostgreSQL's."""

    grows = False

    def __init__(self, schema=SCHEMA, *, sparse=False):
        self.schema = schema
        self.sparse = sparse
        self.rows = []
        self.log = []
        self.reads = []
        self.exact_reads = 0
        self._lock = threading.Lock()

    def change(self, old, new, *, logged=True):
        with self._lock:
            if old:
                self.rows.remove(old)
            if new:
                self.rows.append(new)
            if self.sparse and old:
                new = new and (
                    new[0],
                    *(ABSENT if n == o else n for n, o in zip(new[1:], old[1:], strict=True)),
                )
                old = (old[0], ABSENT, ABSENT)
            ops = (Op.BEFORE, Op.AFTER) if old and new else (Op.DELETE, Op.INSERT)
            images = [(op, *row) for op, row in zip(ops, (old, new), strict=True) if row]
            if logged:
                self.log.append(
                    events.Changes([rows(*images, schema=self.schema)], transaction(str(len(self.log))))
                )

    def change_at_random(self, chance):
        old = chance.choice(self.rows) if self.rows and chance.random() < 0.75 else None
        taken = {row[0] for row in self.rows} if self.schema.key else ()
        free = [key for key in range(40) if key not in taken]
        fresh = (
            chance.choice(free) if free else None,
            chance.choice(["x", "y", None]),
            chance.randrange(1000),
        )
        if old is None:
            new = fresh if free else None
        else:
            mixed = tuple(
                n if chance.random() < odds else o
                for n, o, odds in zip(fresh, old, (0.15, 0.4, 0.4), strict=True)
            )
            new = None if chance.random() < 0.2 or mixed[0] is None else mixed
        if old or new:
            self.change(old, new)

    def truncate(self):
        self.rows.clear()
        self.log.append(events.Truncated(TABLE, transaction(str(len(self.log)))))

    def partitions(self):
        return [""]

    def open(self, partition):
        return self

    def follow(self, bookmark):
        self._at = bookmark.position["at"] if bookmark else len(self.log)
        self._first = [] if bookmark else [events.Found(TABLE, self.schema)]
        return self

    def poll(self, timeout):
        time.sleep(0.002)
        new, first, self._first = self.log[self._at :], self._first, []
        self._at += len(new)
        return step(*first, *new, at=self._at)

    def acknowledge(self, position):
        pass

    def end(self):
        return {"at": len(self.log)}

    def reached(self, position, mark):
        return position["at"] >= mark["at"]

    def await_visible(self, position):
        pass

    def split(self, table, schema):
        return (
            [KeyRange([low, low + 10], 10) for low in range(0, 40, 10)]
            if schema.key
            else [KeyRange([0, 40], 1)]
        )

    def read(self, table, schema, bounds):
        self.reads.append(bounds)
        yield rows(*((Op.READ, *row) for row in self.rows if bounds[0] <= row[0] < bounds[1]), schema=schema)

    @contextmanager
    def read_exact(self, table, schema):
        self.exact_reads += 1
        mark, content = self.end(), rows(*((Op.READ, *row) for row in self.rows), schema=schema)
        self.after_exact_read()
        yield mark, iter([content])

    def after_exact_read(self):
        pass

    def contains(self, mark, transactions):
        return [int(name) < mark["at"] for name in transactions["id"].to_pylist()]

    def close(self):
        pass


def with_rows(*rows, schema=SCHEMA, **options):
    source = Memory(schema, **options)
    source.rows = list(rows)
    return source
