import json

import pytest

from tailrace import ChangeRefused
from tests.sinks.stream_contract import Destination, StreamContract


class Buffering:
    def open(self, options):
        self.mailbox, self.buffer = options["mailbox"], []

    def write(self, transaction):
        self.buffer += transaction

    def flush(self):
        for change in self.buffer:
            if self.mailbox.poison in (change.after or {}).values():
                raise ChangeRefused(change, "it is poison")
        self.mailbox.values += [json.loads(m.value) for change in self.buffer for m in change.messages]
        self.buffer.clear()

    def close(self):
        pass


class Mailbox(Destination):
    def __init__(self):
        super().__init__(f"python:{__name__}:Buffering", options={"mailbox": self})
        self.values, self.poison = [], ""

    def received(self):
        return self.values

    def refuse(self):
        self.poison = "poison"
        return self.poison

    def relent(self):
        self.poison = ""


class TestProducer(StreamContract):
    @pytest.fixture
    def destination(self):
        return Mailbox()
