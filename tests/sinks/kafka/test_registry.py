"""Against a stand-in, written from the documentation of Confluent's API."""

import io
import json
import struct
from base64 import b64encode
from urllib.parse import unquote

import fastavro
import pytest

from tailrace.journal.plans import Plans
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import Column, Schema, TableId
from tailrace.model.spec import Secret, SinkSpec
from tailrace.model.stream import Refused
from tailrace.outlets.sending import begin
from tailrace.sandbox.certificates import Authority
from tailrace.sinks.kafka.registry import SchemaRegistry
from tailrace.sinks.kafka.settings import settings_of
from tailrace.sinks.remote import http
from tests.memory import COLUMNS
from tests.sending import send_due
from tests.sinks.history import History, insert
from tests.web import WebServer


class StandIn:
    """With `frozen`, any second version of a subject is incompatible."""

    def __init__(self):
        self.schemas, self.subjects = [], {}
        self.frozen = self.read_only = False

    def __call__(self, request):
        if request.method == "GET":
            return 200, b'["AVRO"]'
        assert request.headers["content-type"] == "application/vnd.schemaregistry.v1+json"
        subject, _, registers = request.path.partition("/subjects/")[2].partition("/")
        versions, schema = self.subjects.setdefault(unquote(subject), []), json.loads(request.body)["schema"]
        if registers and self.read_only:
            return failure(40301, "User is denied operation Write on Subject")
        if schema not in versions:
            if not registers:
                return failure(40403, "Schema not found")
            try:
                fastavro.parse_schema(json.loads(schema))
            except ValueError:
                return failure(42201, "Invalid schema")
            if versions and self.frozen:
                return failure(409, "Schema being registered is incompatible with an earlier schema")
            versions.append(schema)
            self.schemas += [] if schema in self.schemas else [schema]
        return 200, json.dumps({"id": self.schemas.index(schema) + 1}).encode()

    def decode(self, data):
        magic, number = struct.unpack_from(">bI", data)
        assert magic == 0
        return fastavro.schemaless_reader(io.BytesIO(data[5:]), json.loads(self.schemas[number - 1]))


def failure(code, message):
    return int(str(code)[:3]), json.dumps({"error_code": code, "message": message}).encode()


def client(url, **options):
    options = {"format": "flat-avro", "registry": url, **options}
    return SchemaRegistry(settings_of(SinkSpec("out", "kafka://unused:1", options=options)))


@pytest.fixture
def server(monkeypatch):
    monkeypatch.setattr(http, "PAUSES", (0, 0))
    with WebServer(StandIn()) as server:
        yield server


def test_a_schema_is_registered_once_with_a_login_over_tls(tmp_path, monkeypatch):
    authority = Authority(tmp_path)
    with WebServer(StandIn(), authority) as server:
        monkeypatch.setenv("REGISTRY", server.url.replace("//", "//key:s3cret%2F+@") + "/base/")
        registry = client(Secret("REGISTRY"), registry_ca=str(authority.path))
        assert [registry.id("a/b ?-value", schema) for schema in ('"int"', '"long"', '"int"')] == [1, 2, 1]
        assert [request.path for request in server.requests] == [
            "/base/subjects/a%2Fb%20%3F-value/versions"
        ] * 2
        assert server.requests[0].headers["authorization"] == f"Basic {b64encode(b'key:s3cret/+').decode()}"
        server.answer = lambda request: (401, f"no s3cret/+ in {request.headers['authorization']}".encode())
        with pytest.raises(TailraceError, match=r"401: no \*\*\* in Basic \*\*\*\. Check the credentials"):
            registry.id("other", '"int"')
        with pytest.raises(TailraceError, match="cannot be trusted"):
            client(Secret("REGISTRY")).id("other", '"int"')


def test_schemas_that_others_have_registered_need_no_right_to_write(server):
    client(server.url).id("subject", '"int"')
    server.answer.read_only = True
    assert client(server.url).id("subject", '"int"') == 1
    with pytest.raises(TailraceError, match="denied operation Write"):
        client(server.url).id("subject", '"long"')


@pytest.mark.parametrize(
    ("answer", "kind"),
    [
        (failure(42201, "Invalid schema"), Refused),
        (failure(50001, "Error in the backend data store"), Unavailable),
        (None, Unavailable),
        (404, TailraceError),
        *(((200, body), TailraceError) for body in (b"<html>", b"[]", b'{"id": "1"}', b'{"id": 4294967296}')),
    ],
)
def test_only_an_answer_about_the_schema_is_a_refusal(server, answer, kind):
    server.answer = lambda request: answer
    with pytest.raises(TailraceError) as raised:
        client(server.url).id("subject", '"int"')
    assert type(raised.value) is kind


def test_check_asks_the_registry(sink, server):
    assert sink(format="flat-avro", registry=server.url).check() == []
    server.answer = lambda request: 401
    (finding,) = sink(format="flat-avro", registry=server.url).check()
    assert finding.fatal and "credentials" in finding.fix


@pytest.mark.parametrize("style", ["flat-avro", "debezium-avro"])
def test_an_incompatible_schema_holds_its_table(broker, track, server, name, style):
    changed, other = TableId("db", "changed"), TableId("db", "other")
    history, journal, registry = History(track, changed, other), track.journal, server.answer
    options = {"format": style, "registry": server.url, "topic_prefix": name}
    spec = SinkSpec("out", broker.url, options=options, owner=journal.id)

    def keys(table):
        found = [
            (registry.decode(m.key()), registry.decode(m.value())) for m in broker.read(f"{name}.{table}")
        ]
        assert all(key["id"] == value.get("after", value)["id"] for key, value in found)
        return [key["id"] for key, _ in found]

    registry.frozen = True
    history.commit([insert(changed, 1), insert(other, 2)])
    history.alter(changed, Schema.of([*COLUMNS[:2], Column("c", "int64", "bigint")], ["id"]))
    history.commit([insert(changed, 3), insert(other, 4)])
    send_due(journal, spec)
    assert (keys(changed), keys(other)) == ([1], [2, 4])
    assert "incompatible" in Plans(journal, "out").held()["main", changed]
    registry.frozen = False
    begin(journal, spec)
    send_due(journal, spec)
    assert (keys(changed), keys(other)) == ([1, 3], [2, 4])
