"""Follows a source with no journal, so that a test sees its events exactly."""

import json
import time
from contextlib import closing

from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.source import Bookmark
from tailrace.model.spec import SourceSpec
from tailrace.sources.mysql import MySqlSource
from tailrace.sources.mysql.types import select_expression
from tests.harness import tuples


class Tap:
    def __init__(self, url, **settings):
        self.partition = MySqlSource(SourceSpec("main", url, **settings)).open("")
        self.log = self.position = None
        self.schemas, self.former, self.doubted, self.prepared = {}, {}, set(), set()

    def stop(self):
        if self.log:
            self.log.close()
        self.log = None

    def close(self):
        self.stop()
        self.partition.close()

    def poll(self):
        if not self.log:
            known = (dict(self.schemas), dict(self.former), frozenset(self.doubted), frozenset(self.prepared))
            self.log = self.partition.follow(self.position and Bookmark(self.position, *known))
        step = self.log.poll(0.005)
        self.position = json.loads(json.dumps(step.position))
        for event in step.events:
            self._note(event)
        return list(step.events)

    def drain(self):
        """The events up to the log's end, following again if stopped."""
        found, deadline = self.poll(), time.monotonic() + 120
        mark = self.partition.end()
        while not self.partition.reached(self.position, mark):
            assert time.monotonic() < deadline
            found += self.poll()
        return found

    def story(self):
        """`drain`, in short: an image is (operation, table, *values), and any other event (kind, table)."""
        return [line for event in self.drain() for line in lines(event)]

    def table(self, name):
        return next(item for item in self.schemas.items() if item[0].name == name)

    def read(self, name):
        table, schema = self.table(name)
        ranges = self.partition.split(table, schema)
        return [rows for r in ranges for rows in self.partition.read(table, schema, r.bounds)]

    def _note(self, event):
        match event:
            case events.Found(table, schema) | events.Unreadable(table, _, schema):
                self.doubted.discard(table)
                self.schemas[table] = schema or self.schemas[table]
            case events.Altered(table, schema):
                self.schemas[table] = schema
            case events.Doubted(table):
                self.doubted.add(table)
            case events.Confirmed(table):
                self.doubted.remove(table)
            case events.Gone(table):
                self.doubted.discard(table)
                self.former[table] = self.schemas.pop(table)
            case events.Prepared(name):
                self.prepared.add(name)
            case events.Committed(name) | events.Aborted(name, 0):
                self.prepared.discard(name)
            case events.Changes(batches) | events.Fragment(_, batches):
                for rows in batches:
                    assert rows.schema == self.schemas[rows.table]
                    rows.batch.validate(full=True)


def lines(event):
    if isinstance(event, events.Changes | events.Fragment):
        images = [
            (order, Op(op).name, rows.table.name, *values)
            for rows in event.rows
            for op, _, order, _, *values in tuples(rows.batch)
        ]
        return [image[1:] for image in sorted(images)]
    return [(type(event).__name__, *([event.table.name] if hasattr(event, "table") else []))]


def rows_of(found):
    return [rows for event in found for rows in getattr(event, "rows", ())]


def values(batches):
    return [row[4:] for rows in batches for row in tuples(rows.batch)]


def binary_result(stage, schema):
    """The packets that answer a prepared SELECT of the table `t`."""
    with closing(stage.connect()) as connection:

        def answer(command, payload, ends):
            connection._execute_command(command, payload)
            while ends:
                yield (packet := connection._read_packet()).get_all_data()
                ends -= packet.is_eof_packet()

        connection.query("SET character_set_results = binary, time_zone = '+00:00'")
        sql = f"SELECT {', '.join(map(select_expression, schema.columns))} FROM t"
        prepared, *_ = answer(0x16, sql.encode(), 1)
        return list(answer(0x17, prepared[1:5] + b"\0\1\0\0\0", 2))
