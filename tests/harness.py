"""Capture and repair in the test's own process, with no JVM, for tests that are about a source."""

import pickle
import time
from collections import Counter
from contextlib import ExitStack

import pyarrow as pa

from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.fleet import Fleet, Orders
from tailrace.capture.watch import Watch
from tailrace.journal import Journal, fill
from tailrace.journal.records import since_truncate
from tailrace.journal.requests import Request
from tailrace.model.changes import Op, as_rows, batch_schema, conform
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.fold import content
from tailrace.model.spec import Reads, SourceSpec
from tailrace.reconcile.cluster import _run_each
from tailrace.reconcile.patrol import check, is_stale
from tailrace.reconcile.repair import repair
from tailrace.reconcile.sharing import sharing
from tailrace.reconcile.verify import verify_source


class InProcess:
    """Stands where Spark does. `between` runs before each task, to change the source meanwhile."""

    def __init__(self):
        self.between = lambda label: None

    def map(self, label, tasks):
        results = []
        for task in tasks:
            if getattr(task.run, "func", None) is _run_each:
                with sharing():
                    results.append(self.map(label, *task.run.args))
                continue
            self.between(label)
            try:
                results.append(pickle.loads(pickle.dumps(task.run))())
            except TailraceError as error:
                results.append(error)
        return results

    def shuffle(self, label, mappers, reducers):
        buckets = {}
        for mapper in mappers:
            for reducer, order, data in mapper():
                buckets.setdefault(reducer, []).append((order, data))
        return [reducers[reducer](sorted(data)) for reducer, data in buckets.items()]


class Follower:
    """One source's first partition, followed into a journal while entered. May be entered again."""

    def __init__(self, folder, url, **settings):
        self.journal = Journal.open(folder, create=True)
        settings.setdefault("reads", Reads(parallel=1))  # so that `between` gives the same history each time
        self.spec = SourceSpec("main", url, owner=self.journal.id, **settings)
        self.journal.save_kinds({"main": url.partition(":")[0]})
        self.fleet = Fleet(self.journal, Orders([self.spec]))
        self.feed = self.fleet.discover(self.spec)[0]
        self.track = self.feed.track
        self.cluster = InProcess()

    def __enter__(self):
        self._stack = ExitStack()
        crew = self._stack.enter_context(Crew())
        crew.start(lambda: capture(Fleet(self.journal, Orders([self.spec])), crew.stopped))
        self.watch = Watch(self.feed, crew.stopped)
        try:
            self.catch_up()
        except BaseException as error:
            self._stack.__exit__(type(error), error, None)
            raise
        return self

    def __exit__(self, *error):
        return self._stack.__exit__(*error)

    def catch_up(self):
        """Wait for capture, and give the tables' states. Repairs nothing."""
        with self.feed.connect() as partition:
            tables = self.watch.catch_up(partition).tables
        eventually(lambda: all(t.status != "doubted" for t in self.watch.state().tables.values()))
        return dict(tables)

    def settle(self):
        """Wait for capture, and repair until no table is held."""
        for _ in range(10):
            if not (held := [table for table, state in self.catch_up().items() if state.held]):
                return
            for error in repair(self.cluster, self.watch, held).values():
                if not isinstance(error, Unavailable):
                    raise error
        raise AssertionError(f"still held: {held}")

    def mend_stale(self):
        """As the patrol does, while the tables stay live."""
        stale = [table for table, state in self.catch_up().items() if is_stale(self.feed, state)]
        assert check(self.cluster, self.watch, (), stale) == {}
        return stale

    def repair(self, *tables):
        self.watch.ask(Request(repair=tables))
        self.settle()

    def verify(self, table):
        return verify_source(self.cluster, self.watch, [table])[table]

    def state(self, table):
        return self.track.state().tables[table]

    def schema(self, table):
        return self.journal.schema(self.state(table).schema)

    def pieces(self, table, through=None):
        return self.track.delivered(0, self.track.head() if through is None else through).get(table, [])

    def rows(self, table, through=None):
        return multiset(self.content(table, through))

    def content(self, table, through=None):
        """What the delivered changes add up to."""
        pieces = since_truncate(self.pieces(table, through))
        schema = self.journal.schema(pieces[-1].schema)
        batches = [conform(batch, schema) for _, batch in fill.complete(self.track, pieces)]
        return as_rows(
            content(pa.concat_tables([batch_schema(schema).empty_table(), *batches]), schema), schema
        )

    def images(self, table):
        """Every delivered image, complete, as (operation's name, *values)."""
        return [
            (Op(op).name, *row)
            for schema, batch in fill.complete(self.track, self.pieces(table), old=True)
            for op, row in zip(batch["op"].to_pylist(), tuples(as_rows(batch, schema)), strict=True)
        ]


def tuples(table):
    return list(zip(*(column.to_pylist() for column in table.columns), strict=True))


def multiset(table):
    return Counter(tuples(table))


def eventually(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (value := condition()):
        assert time.monotonic() < deadline, "waited in vain"
        time.sleep(0.05)
    return value
