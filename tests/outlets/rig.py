"""A journal that is written by hand, and a sink of messages that fails on demand."""

import json
from dataclasses import replace

from tailrace.capture.scribe import Scribe
from tailrace.journal import Journal
from tailrace.journal.plans import Plans
from tailrace.journal.track import Track
from tailrace.model.errors import Unavailable
from tailrace.model.policy import Policy
from tailrace.outlets.scheme import fix_scheme
from tailrace.outlets.sending import Sending, takes
from tests.memory import step
from tests.streams import MemoryRegistry


class Log:
    """Sink and writer at once. With `atomic` it is like Kafka, and otherwise like a webhook."""

    at_driver = False

    def __init__(self, style, atomic=True):
        self.style, self.atomic = style, atomic
        self.registry = MemoryRegistry()
        self.records, self._open, self._mark = [], [], None
        self.refuses = lambda record: False
        self.crashes = lambda: False
        self.is_due = lambda whole: whole

    def open(self):
        return self

    def claim(self):
        return self._mark

    def write(self, messages):
        for row, record in enumerate(messages.records.to_pylist()):
            if self.refuses(record):
                raise messages.refusal(row, "It is too large.", "Allow more.")
            self._maybe_crash()
            (self._open if self.atomic else self.records).append(record | {"at": messages.at})

    def due(self, whole):
        return self.is_due(whole)

    def commit(self, mark):
        self._maybe_crash()
        self.records += self._open
        self._open, self._mark = [], mark if self.atomic else None
        self._maybe_crash()

    def abort(self):
        self._open = []

    close = abort

    def values(self, topic=None):
        return [json.loads(r["value"]) for r in self.records if r["value"] and topic in (None, r["topic"])]

    def _maybe_crash(self):
        if self.crashes():
            raise Unavailable("crashed")


class Rig:
    def __init__(self, folder, style, atomic=True, **policy):
        self.journal = Journal.open(folder / "journal", create=True)
        self.policy = Policy(**policy)
        self.sink = Log(replace(style, routes=self.policy.routes), atomic)
        self.scribes = {}
        self.reroute(*self.policy.routes)
        self.restart()

    def restart(self):
        self.plans = Plans(self.journal, "out", takes(self.sink.style), self.sink.style)

    def reroute(self, *routes):
        self.policy, self.sink.style = (
            replace(self.policy, routes=routes),
            replace(self.sink.style, routes=routes),
        )
        fix_scheme(self.journal, "out", self.sink.style, "memory:")

    def log(self, *happened, track="main", requests=()):
        if track not in self.scribes:
            self.scribes[track] = Scribe(Track(self.journal, track))
        self.scribes[track].write(step(*happened), requests)

    def send(self, *happened, track="main"):
        if happened:
            self.log(*happened, track=track)
        while not self.plans.is_done((plan := self.plans.due(self.policy)).number):
            try:
                Sending(self.journal, "out", self.sink.style, plan).write(self.sink)
            except Unavailable as error:
                if error.cause != "crashed":
                    raise
                self.restart()
