import os
import random
import struct
import tracemalloc

import pytest
from kafka.protocol import metadata

from tailrace.gateway import limits, wire
from tailrace.gateway.wire import Code
from tests.gateway.support import TOPIC, Gateway

ROUNDS = int(os.environ.get("TAILRACE_GATEWAY_MUTATIONS", 1000))


def filled(kind, version):
    """A request whose every list has an item, and whose names are mostly a topic's."""
    values = {"session_timeout_ms": 1, "rebalance_timeout_ms": 1, "acks": 1, "resource_type": 2}

    def fill(container, fields):
        given = {}
        for field in fields.values():
            if field.name in values:
                given[field.name] = values[field.name]
            elif field.is_struct_array():
                given[field.name] = [fill(field.data_class, field.fields)]
            elif field.for_version_q(version) and field.type_str in (
                "string",
                "[]string",
                "[]int32",
                "bytes",
            ):
                plain = {"string": TOPIC, "[]string": [TOPIC], "[]int32": [0], "bytes": b"abc"}
                given[field.name] = "" if field.name == "member_id" else plain[field.type_str]
        return container(**given)

    request = fill(kind, kind._struct.fields)
    request.API_VERSION = version
    request.with_header(7)
    return request


@pytest.fixture(autouse=True)
def short_sessions(monkeypatch):
    """Or each join would wait for the members before it."""
    monkeypatch.setattr(limits, "SESSION_SECONDS", (0.0, 0.001))


def every_request():
    return [filled(kind, version) for kind, versions in wire.VERSIONS.items() for version in versions]


def test_every_version_that_is_advertised_is_answered(feed, client):
    feed.insert([1])
    advertised = client.ask(metadata.ApiVersionsRequest[3]()).api_keys
    answers = [
        (r.API_KEY, r.API_VERSION) for r in every_request() if client.ask(r).header.correlation_id == 7
    ]
    assert answers == [
        (api.api_key, v) for api in advertised for v in range(api.min_version, api.max_version + 1)
    ]


def test_too_new_a_greeting_is_told_what_is_served(client):
    client.socket.sendall(struct.pack(">ihhih", 10, wire.API_VERSIONS, 99, 7, -1))
    answer = metadata.ApiVersionsResponse.decode(client.frame(), version=0, header=True)
    assert (answer.error_code, len(answer.api_keys)) == (Code.UNSUPPORTED_VERSION, len(wire.VERSIONS))


def framed(key, version, body):
    return struct.pack(">ihhih", 10 + len(body), key, version, 7, -1) + body


@pytest.mark.parametrize(
    ("sent", "cause"),
    [
        (struct.pack(">i", limits.REQUEST_BYTES + 1), "over 8,388,608 bytes"),
        (struct.pack(">i", -1), "over 8,388,608 bytes"),
        (struct.pack(">i", 0), "does not follow"),
        (b"\x16\x03\x01\x02\x00", "speaks TLS"),
        (framed(19, 2, b""), "API 19 is not served"),
        (framed(3, 9, b""), "version 9 of API 3"),
        (framed(3, 1, struct.pack(">i", 2**31 - 1)), "impossible"),
        (framed(3, 1, struct.pack(">i", -2)), "impossible"),
        (framed(3, 1, struct.pack(">ih", 1, -1)), "impossible"),
        (framed(3, 1, struct.pack(">ih", 1, 9) + b"short"), "impossible"),
        (framed(3, 1, struct.pack(">ih", 1, 1) + b"\xff"), "does not follow"),
        (framed(3, 1, struct.pack(">i", 5005) + bytes(10_010)), "more than 5,004 items"),
        (b"GET /" + b"x" * 9000, "over 8,192 bytes"),
        (b"GET nonsense\r\n\r\n", "nor HTTP"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_request_ends_its_connection_at_once(served, client, sent, cause):
    client.socket.sendall(sent)
    assert client.frame() is None
    assert cause in served.said[-1]


def test_a_claim_allocates_nothing():
    frame = framed(3, 1, struct.pack(">i", 20_000) + bytes(39_999))[4:]
    wire.parse(framed(3, 1, bytes(4))[4:])
    tracemalloc.start()
    with pytest.raises(wire.Malformed):
        wire.parse(frame)
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 100_000


def mutated(data, chance):
    data = bytearray(data)
    for _ in range(chance.randint(1, 3)):
        at = chance.randrange(len(data) + 1)
        odd = chance.choice(
            [b"", b"\xff" * 8, bytes(8), b"\x7f" + b"\xff" * 7, b"\x80" + bytes(7), chance.randbytes(8)]
        )
        width = chance.choice([1, 1, 2, 4, 8])
        data[at : at + width * (chance.random() < 0.9)] = odd[:width]
    return bytes(data)


@pytest.mark.parametrize("format", ["flat-avro", "differential"])
def test_mutated_requests_are_answered_or_refused_and_harm_nothing(feed, monkeypatch, format):
    monkeypatch.setattr(limits, "FETCH_SECONDS", 0.001)
    feed.insert([1, 2])
    chance, outcomes = random.Random(format), set()
    samples = [request.encode(header=True) for request in every_request()]
    paths = [f"/subjects/{TOPIC}-value/versions/1", "/schemas/ids/1/versions?a=b"]
    with Gateway(feed.journal, format) as served:
        for _ in range(ROUNDS):
            with served.client() as client:
                if chance.random() < 0.1:
                    head = f"{chance.choice(paths)} HTTP/1.1\r\nAuthorization: Basic YTpi".encode()
                    client.socket.sendall(b"GET " + mutated(head, chance) + b"\r\n\r\n")
                    assert not client.socket.recv(12).endswith(b"500")
                    continue
                frame = mutated(chance.choice(samples), chance)
                client.socket.sendall(struct.pack(">i", len(frame)) + frame)
                answer = client.frame()
                assert answer is None or answer[:4] == frame[4:8]
                outcomes.add(answer is None)
        with served.client() as client:
            assert len(client.read()) >= 2
    assert outcomes == {True, False}
