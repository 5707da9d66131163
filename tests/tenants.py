"""Many databases in memory, captured by several tasks in this process."""

import time
from collections import Counter
from contextlib import ExitStack

from tailrace.capture.crew import Crew
from tailrace.capture.director import capture
from tailrace.capture.fleet import Fleet, Orders
from tailrace.capture.staff import Here
from tailrace.journal import Journal
from tailrace.journal.board import Board
from tailrace.journal.signals import Signal, Signals
from tailrace.journal.track import Track
from tailrace.model import events
from tailrace.model.changes import Op
from tailrace.model.schema import TableId
from tailrace.model.source import KeyRange
from tailrace.model.spec import SourceSpec
from tailrace.reconcile.mender import mend
from tests.harness import InProcess, eventually
from tests.memory import SCHEMA, changes, rows, step


class Database:
    """A partition whose log, like a slot's, forgets what has been acknowledged."""

    def __init__(self, name):
        self.table = TableId(name, "t")
        self.rows, self.log = [], []
        self.acknowledged = self.connections = self.drops = 0
        self.failure = None

    def insert(self, key):
        self.rows.append((key, self.table.database, 0))
        self.log.append(changes((Op.INSERT, *self.rows[-1]), table=self.table))

    def follow(self, bookmark):
        self.connections += 1
        return _Log(self, bookmark)

    def end(self):
        if self.failure:
            raise self.failure
        return {"at": len(self.log)}

    def reached(self, position, mark):
        return position["at"] >= mark["at"]

    def await_visible(self, position):
        pass

    def split(self, table, schema):
        return [KeyRange(None, 1)]

    def read(self, table, schema, bounds):
        yield rows(*((Op.READ, *row) for row in self.rows), table=table)

    def close(self):
        pass


class _Log:
    def __init__(self, database, bookmark):
        self._database = database
        self._at = bookmark.position["at"] if bookmark else len(database.log)
        known = bookmark and database.table in bookmark.schemas
        self._first = [] if known else [events.Found(database.table, SCHEMA)]
        if known and self._at < database.acknowledged:
            self._first = [events.Unreadable(database.table, "a gap")]

    def poll(self, timeout):
        time.sleep(timeout)
        self._database.end()
        new, first, self._first = self._database.log[self._at :], self._first, []
        self._at += len(new)
        return step(*first, *filter(None, new), at=self._at)

    def acknowledge(self, position):
        self._database.acknowledged = max(self._database.acknowledged, position["at"])

    def close(self):
        pass


class Server:
    grows = True

    def __init__(self, databases, selection):
        self._databases, self._selection = databases, selection

    def partitions(self):
        return [name for name in list(self._databases) if self._selection.follows(name, name[0] == "t")]

    def tables(self):
        return [self._databases[name].table for name in self.partitions()]

    def open(self, partition):
        return self._databases[partition]

    def drop(self, partition):
        if partition in self._databases:
            self._databases[partition].drops += 1
        return []


class Threads(Here):
    def room(self, wanted):
        return wanted


class Tenants:
    """Captures and repairs while entered. Databases whose names start with t are followed."""

    def __init__(self, place, count, tasks):
        self.journal = Journal.open(place, create=True)
        self.databases = {f"t{i}": Database(f"t{i}") for i in range(count)}
        self.orders = Orders([SourceSpec("main", "memory:")], tasks)
        self.signals = Signals(self.journal.store)
        self.mends = True

    def open_source(self, kind, spec):
        return Server(self.databases, spec.tables)

    def __enter__(self):
        self._stack, self.fleet = ExitStack(), Fleet(self.journal, self.orders)
        crew = self.crew = self._stack.enter_context(Crew())
        crew.start(lambda: capture(self.fleet, crew.stopped, Threads(self.journal)))
        if self.mends:
            crew.start(lambda: mend(InProcess(), self.fleet, crew.stopped))
        return self

    def __exit__(self, *error):
        return self._stack.__exit__(*error)

    def until(self, condition):
        return eventually(lambda: self.crew.wait(0) or condition(), 60)

    def track(self, name):
        return Track(self.journal, f"main/{name}")

    def state(self, name):
        return self.track(name).state().tables.get(self.databases[name].table)

    def delivered(self, name):
        """Each delivered image's operation and key."""
        track = self.track(name)
        pieces = track.delivered(0, track.head()).get(self.databases[name].table, [])
        batches = [track.images(piece) for piece in pieces]
        return [(Op(row["op"]).name, row["1"]) for batch in batches for row in batch.to_pylist()]

    def await_all(self, *names):
        """Until they are live and have delivered each of their rows once."""
        for name in names or list(self.databases):
            keys = Counter(row[0] for row in self.databases[name].rows)
            self.until(lambda name=name: (state := self.state(name)) and state.flowing)
            self.until(lambda name=name, keys=keys: Counter(key for _, key in self.delivered(name)) == keys)

    def reports(self):
        return Board.of(self.journal.store).reports()

    def slots(self):
        return {place.partition: place.slot for place in self.fleet.roster().places.values()}

    def send(self, action, *patterns):
        signal = Signal(action, patterns)
        self.signals.send(signal)
        return signal.id

    def signal(self, action, *patterns):
        id = self.send(action, *patterns)
        return self.until(lambda: self.signals.outcome(id))
