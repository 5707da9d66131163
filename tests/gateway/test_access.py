"""Nothing here binds or connects beyond loopback: `check` opens no socket."""

import struct

import pytest
from confluent_kafka import KafkaError
from confluent_kafka.admin import AdminClient
from cryptography.hazmat.primitives import serialization
from kafka.protocol.admin import (
    DeleteGroupsRequest,
    DescribeConfigsRequest,
    DescribeGroupsRequest,
    ListGroupsRequest,
)
from kafka.protocol.consumer import HeartbeatRequest, OffsetFetchRequest
from kafka.protocol.metadata import ApiVersionsRequest, MetadataRequest
from kafka.protocol.sasl import SaslAuthenticateRequest, SaslHandshakeRequest

from tailrace import gateway
from tailrace.gateway import limits
from tailrace.gateway.wire import Code
from tailrace.model.errors import ConfigError, Unavailable
from tailrace.model.spec import Secret, ServeSpec, User
from tailrace.sandbox.certificates import Authority
from tests.gateway.support import OTHER, TOPIC, Gateway, ids, join_request, take
from tests.harness import eventually

PASSWORD = "s3cret:é,="
HIDDEN = "main.db.other"
USERS = (
    User("ann", Secret("GATEWAY_PASSWORD"), ("main.*.t",)),
    User("bob,=", Secret("GATEWAY_PASSWORD"), (HIDDEN,)),
    User("monitor", Secret("GATEWAY_PASSWORD")),
)


@pytest.fixture(autouse=True)
def password(monkeypatch):
    monkeypatch.setenv("GATEWAY_PASSWORD", PASSWORD)


@pytest.fixture
def tls(tmp_path):
    authority = Authority(tmp_path / "tls")
    certificate, key = authority.issue("gateway")
    return str(authority.path), {"certificate": str(certificate), "key": str(key)}


@pytest.fixture
def served(feed):
    feed.create(OTHER)
    feed.insert([1])
    feed.insert([2], OTHER)
    with Gateway(feed.journal, "flat-avro", users=USERS) as served:
        yield served
    assert PASSWORD not in "".join(served.said)


@pytest.fixture
def as_user(served):
    clients = []

    def logged_in(name):
        clients.append(served.client())
        assert clients[-1].log_in(name, PASSWORD) == Code.NONE
        return clients[-1]

    yield logged_in
    for client in clients:
        client.socket.close()


@pytest.mark.parametrize("listen", ["0.0.0.0:9092", "[::]:9092", "192.0.2.1:9092", "kafka.example:9092"])
def test_beyond_loopback_it_needs_users_and_wants_tls(listen, tls):
    with pytest.raises(ConfigError, match="Add 'users'"):
        gateway.check(ServeSpec(listen, **tls[1]))
    assert "in the clear" in gateway.check(ServeSpec(listen, users=USERS))[0]
    assert gateway.check(ServeSpec(listen, users=USERS, **tls[1])) == []


def test_bad_settings_are_refused(tls, tmp_path, monkeypatch):
    for listen in "127.0.0.1:9092", "127.8.0.1:1", "[::1]:9092", "localhost:9092":
        assert gateway.check(ServeSpec(listen)) == []
    authority, files = tls
    with open(files["key"], "rb") as file:
        key = serialization.load_pem_private_key(file.read(), None)
    lock = serialization.BestAvailableEncryption(b"x")
    (locked := tmp_path / "locked").write_bytes(
        key.private_bytes(serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, lock)
    )
    monkeypatch.setenv("EMPTY", "")
    for settings, message in [
        *(
            ({"listen": text}, "not a host and a port")
            for text in ("9092", "::1:1", "a:0", "a:65536", "a b:1")
        ),
        ({"advertise": "0.0.0.0:9092"}, "no address that a client"),
        (files | {"key": str(tmp_path / "none")}, "No such file"),
        (files | {"certificate": authority}, "not a certificate and its key"),
        (files | {"key": str(locked)}, "passphrase"),
        ({"users": (User("ann", Secret("EMPTY")),)}, "empty password"),
        ({"users": (User("ann", Secret("TAILRACE_UNSET")),)}, "is not set"),
    ]:
        with pytest.raises(ConfigError, match=message):
            gateway.check(ServeSpec(**settings))


def test_a_port_that_is_taken_is_named(served):
    with pytest.raises(Unavailable, match=f"{served.address}, which is in use"):
        gateway.serve(served.journal, served.spec, lambda: True, print)


@pytest.mark.parametrize("mechanism", ["PLAIN", "SCRAM-SHA-256", "SCRAM-SHA-512"])
def test_librdkafka_logs_in_over_tls(feed, tls, mechanism):
    authority, files = tls
    feed.create(OTHER)
    feed.insert([2], OTHER)
    login = {"security_protocol": "sasl_ssl", "ssl_ca_location": authority, "sasl_mechanism": mechanism}
    with Gateway(feed.journal, users=USERS, **files) as served:
        with served.consumer(sasl_username="bob,=", sasl_password=PASSWORD, **login) as consumer:
            consumer.subscribe([HIDDEN])
            assert ids(take(consumer, 1)) == [2]
        for user, password in ("ann", "wrong"), ("nobody", PASSWORD):
            errors = []
            admin = AdminClient(
                served.settings(sasl_username=user, sasl_password=password, **login), error_cb=errors.append
            )
            eventually(lambda: (admin.poll(0.01), errors)[1])  # noqa: B023
            assert errors[0].code() == KafkaError._AUTHENTICATION


def test_with_tls_nothing_is_said_in_the_clear(feed, tls):
    authority, files = tls
    with Gateway(feed.journal, "flat-avro", **files) as served, served.client() as client:
        assert served.get("/subjects", authority=authority) == (200, [f"{TOPIC}-key", f"{TOPIC}-value"])
        client.send(MetadataRequest[1](topics=None))
        assert TOPIC.encode() not in client.socket.makefile("rb").read()


def test_nothing_but_the_login_is_answered_before_it(served):
    handshake = SaslHandshakeRequest[1]("PLAIN")
    for *before, last in [
        [MetadataRequest[1](topics=None)],
        [ApiVersionsRequest[3](), MetadataRequest[1](topics=None)],
        [SaslAuthenticateRequest[1](b"\0ann\0" + PASSWORD.encode())],
        [handshake, MetadataRequest[1](topics=None)],
        [handshake, SaslAuthenticateRequest[1](b"\0ann\0" + b"x" * limits.LOGIN_BYTES)],
        [
            handshake,
            SaslAuthenticateRequest[1](b"monitor\0ann\0" + PASSWORD.encode()),
            ListGroupsRequest[0](),
        ],
        [SaslHandshakeRequest[1]("GSSAPI"), ListGroupsRequest[0]()],
    ]:
        with served.client() as client:
            for request in before:
                client.ask(request)
            client.send(last)
            assert client.frame() is None
    assert [served.get("/subjects", login)[0] for login in (None, "ann:wrong", f"ann:{PASSWORD}")] == [
        401,
        401,
        200,
    ]


def test_the_first_handshake_takes_bare_tokens(served):
    with served.client() as client:
        client.ask(SaslHandshakeRequest[0]("PLAIN"))
        client.socket.sendall(struct.pack(">i", len(token := f"\0ann\0{PASSWORD}".encode())) + token)
        assert client.frame() == b""
        assert client.topics() == {TOPIC: -1}


def test_a_user_sees_only_its_topics(served, as_user):
    ann, denied = as_user("ann"), Code.TOPIC_AUTHORIZATION_FAILED
    assert ann.topics() == {TOPIC: -1}
    assert ann.topics(HIDDEN, "main.db.none", "main.no.t") == {
        HIDDEN: denied,
        "main.db.none": denied,
        "main.no.t": 3,
    }
    fetched = ann.fetch(0, HIDDEN)
    assert (fetched.error_code, fetched.high_watermark, fetched.records) == (denied, -1, b"")
    assert (ann.offset(-1, HIDDEN).error_code, ann.offset(-1, HIDDEN).offset) == (denied, -1)
    assert (ann.commit("g", 1, topic=HIDDEN), ann.committed("g", HIDDEN)) == (denied, (denied, -1))
    assert ann.ask(DescribeConfigsRequest[0]([(2, HIDDEN, None)])).results[0].error_code == denied
    number = served.get(f"/subjects/{HIDDEN}-value/versions/latest", f"monitor:{PASSWORD}")[1]["id"]
    assert served.get("/subjects", f"ann:{PASSWORD}")[1] == [f"{TOPIC}-key", f"{TOPIC}-value"]
    for path in (
        f"/subjects/{HIDDEN}-value/versions/1",
        f"/schemas/ids/{number}",
        f"/schemas/ids/{number}/versions",
    ):
        assert [served.get(path, f"{user}:{PASSWORD}")[0] for user in ("ann", "bob,=")] == [404, 200]


def test_a_group_belongs_to_one_user_and_a_monitor_may_look(as_user):
    ann, bob, monitor = map(as_user, ("ann", "bob,=", "monitor"))
    denied = Code.GROUP_AUTHORIZATION_FAILED
    assert bob.commit("stored", 2, topic=HIDDEN) == Code.NONE
    member = bob.ask(join_request("live"))
    assert ann.ask(HeartbeatRequest[0]("live", 1, member.member_id)).error_code == denied
    for group in "stored", "live":
        for other in ann, monitor:
            assert other.ask(join_request(group)).error_code == other.commit(group, 0) == denied
            assert other.ask(DeleteGroupsRequest[0]([group])).results[0].error_code == denied
        everything = ann.ask(OffsetFetchRequest[3](group, None))
        assert (everything.error_code, everything.topics) == (denied, [])
        described = [each.ask(DescribeGroupsRequest[0]([group])).groups[0] for each in (ann, monitor)]
        assert [(d.error_code, len(d.members)) for d in described] == [(denied, 0), (0, group == "live")]
    assert [len(each.ask(ListGroupsRequest[0]()).groups) for each in (ann, bob, monitor)] == [0, 2, 2]
    assert monitor.committed("stored", HIDDEN) == (Code.NONE, 2)


def test_a_stranger_has_little_time_and_cannot_crowd_users_out(served, as_user, monkeypatch):
    ann = as_user("ann")
    monkeypatch.setattr(limits, "STRANGERS", 2)
    with served.client() as first, served.client() as second:
        second.ask(ApiVersionsRequest[0]())
        bob = as_user("bob,=")
        assert first.frame() is None
        monkeypatch.setattr(limits, "LOGIN_SECONDS", 0.2)
        with served.client() as slow:
            slow.socket.sendall(b"\0\0")
            assert slow.frame() is None
    assert (ann.topics(), bob.topics()) == ({TOPIC: -1}, {HIDDEN: -1})


def test_connections_are_limited(served, as_user, monkeypatch):
    monkeypatch.setattr(limits, "CONNECTIONS", 1)
    ann = as_user("ann")
    with served.client() as other:
        assert other.frame() is None
    assert ann.topics() == {TOPIC: -1}
