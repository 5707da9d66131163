"""Two ways to watch a database: through a real journal, and by polling its log by hand."""

import time
from collections import Counter
from contextlib import closing

from tailrace.model.events import Altered, Changes, Found, Fragment, Unreadable
from tailrace.model.schema import TableId
from tailrace.model.source import Bookmark
from tailrace.model.spec import SourceSpec
from tailrace.sources.postgres import PostgresSource
from tests.harness import Follower


class Copy(Follower):
    def __init__(self, folder, database, query="", user="postgres", **spec):
        super().__init__(folder, f"{database.server.url(database.name, user)}?{query}", **spec)
        self.database = database

    def table(self, name="t"):
        return TableId(self.database.name, name, "public")

    def held(self):
        """Why each held table is, once capture has caught up."""
        return {table.name: state.cause for table, state in self.catch_up().items() if state.held}

    def assert_equal(self, name="t", columns="*"):
        assert self.rows(self.table(name)) == Counter(self.database.run(f'SELECT {columns} FROM "{name}"'))

    def assert_followed(self, name="t", columns="*"):
        """Equal, with no repair."""
        assert self.held() == {}
        self.assert_equal(name, columns)

    def assert_repaired(self, cause, name="t", columns="*"):
        assert cause in self.held()[name]
        self.settle()
        self.assert_equal(name, columns)


def source_of(database, query="", user="postgres", **spec):
    url = f"{database.server.url(database.name, user)}?{query}"
    return PostgresSource(SourceSpec("main", url, owner="a" * 32, **spec))


class Tap:
    """A log that is polled only when the test says so."""

    def __init__(self, database, query="", bookmark=None, **spec):
        self.partition = source_of(database, query, **spec).open(database.name)
        self.log = self.partition.follow(bookmark)
        self.schemas = dict(bookmark.schemas) if bookmark else {}
        self.first = self.poll(0)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        with closing(self.partition):
            self.log.close()

    def poll(self, timeout=0.01):
        step = self.log.poll(timeout)
        self.position = step.position
        for event in step.events:
            if isinstance(event, Found | Altered | Unreadable) and event.schema:
                self.schemas[event.table] = event.schema
        return list(step.events)

    def steps(self, timeout=0.01):
        """The events of each step, until the log has passed this moment."""
        mark, deadline = self.partition.end(), time.monotonic() + 100
        while not self.partition.reached(self.position, mark):
            assert time.monotonic() < deadline
            yield self.poll(timeout)

    def drain(self):
        return [event for events in self.steps() for event in events]

    def bookmark(self):
        return Bookmark(self.position, self.schemas, {}, frozenset(), frozenset())


def kinds(events):
    return [type(event).__name__ for event in events]


def batches(events):
    return [rows for event in events if isinstance(event, Changes | Fragment) for rows in event.rows]
