import json

import pytest

from tests.sinks.stream_contract import Destination, StreamContract
from tests.web import WebServer


class Receiver(Destination):
    def __init__(self, server):
        super().__init__(server.url, batch_messages=3)
        self._server = server

    def received(self):
        taken = (json.loads(request.body) for request in self._server.requests if request.status == 204)
        return [message["value"] for batch in taken for message in batch["messages"]]

    def refuse(self):
        self._server.answer = lambda request: 422 if b"poison" in request.body else 204
        return "poison"

    def relent(self):
        self._server.answer = lambda request: 204


class TestWebhook(StreamContract):
    @pytest.fixture
    def destination(self):
        with WebServer() as server:
            yield Receiver(server)
