"""Each source and sink, at a name that only sshd resolves. Vitess is with that source's tests."""

import gc
import json
import socket
from collections import Counter
from dataclasses import replace
from functools import partial
from urllib.parse import urlsplit

import pytest
from deltalake import DeltaTable

from tailrace.buckets import routes
from tailrace.model.errors import TailraceError, Unavailable
from tailrace.model.schema import TableId
from tailrace.model.spec import Secret, SinkSpec, SourceSpec
from tailrace.plugins import is_stream, open_sink, open_source, open_stream
from tailrace.sandbox import process
from tailrace.sandbox.certificates import Authority
from tailrace.sandbox.kafka import USER
from tailrace.sandbox.mysql import MySqlServer, new_stage
from tailrace.sandbox.ports import free_port
from tailrace.sandbox.postgres import PostgresServer
from tailrace.sandbox.process import HOST
from tailrace.sandbox.sshd import INSIDE
from tailrace.sinks.kafka.sink import disconnect
from tailrace.sinks.lake.iceberg import catalog
from tailrace.sinks.lake.iceberg.fileio import FileIOStore
from tests.bigquery import bqemulator, emulated  # noqa: F401
from tests.dynamodb import REGION, aws, moto  # noqa: F401
from tests.examples.running import EXAMPLES
from tests.harness import Follower, eventually
from tests.kafka import unique
from tests.sinks.driver import Driver, insert, update
from tests.sinks.files.test_contract import Folder
from tests.sinks.kafka.test_contract import Topic
from tests.sinks.stream_contract import ITEMS, ORDERS, Destination, Feed
from tests.ssh import forwarding, inside, through
from tests.tsql.server import PASSWORD, StandIn
from tests.web import WebServer

OWNER = "0" * 32


def follow(stage, url, folder, sshd, **settings):
    """A snapshot, the log, and the log again after sshd has crashed."""
    stage.create("t", "id BIGINT PRIMARY KEY, v VARCHAR(20)")
    stage.run("INSERT INTO t (id, v) VALUES (1, 'snapshot')")
    with Follower(folder / "journal", inside(url), **settings) as follower:
        follower.settle()
        stage.run("INSERT INTO t (id, v) VALUES (2, 'log')")
        follower.catch_up()
        sshd.kill()
        stage.run("INSERT INTO t (id, v) VALUES (3, 'meanwhile')")
        sshd.start()
        eventually(lambda: len(follower.images(stage.table("t"))) >= 3, 60)
    assert follower.rows(stage.table("t")) == Counter(stage.run("SELECT * FROM t"))
    assert f"{INSIDE}:{urlsplit(url).port}" in sshd.forwarded()


def write(spec):
    driver = Driver(partial(open_sink, spec))
    driver.write(insert((1, "a"), (2, "b")))
    driver.write(update((1, "a"), (1, "c")))
    driver.assert_holds([(1, "c"), (2, "b")])
    return driver


def send(track, destination, ssh):
    feed = Feed(track, destination)
    feed.spec = replace(feed.spec, url=inside(feed.spec.url), ssh=ssh)
    assert open_stream(feed.spec).check() == []
    feed.commit(ORDERS, ITEMS)
    feed.send()
    return feed


def problems(url, ssh, password=None, **options):
    findings = open_stream(SinkSpec("out", url, password, options=options, ssh=ssh)).check()
    return " ".join(finding.problem for finding in findings)


@pytest.fixture(scope="module")
def certified():
    """An authority, and a certificate for the inside name with its key."""
    scratch = process.Scratch("tls")
    authority = Authority(scratch.path, INSIDE)
    certificate, key = authority.issue("server")
    key.chmod(0o600)
    process.hand_over(scratch.path)
    yield authority, certificate, key
    scratch.remove()


def test_mysql(shop, sshd, ssh, tmp_path):
    follow(shop, shop.url, tmp_path, sshd, ssh=ssh)


@pytest.mark.campaign
def test_mariadb(mariadb, sshd, ssh, tmp_path):
    follow(stage := new_stage(mariadb, unique()), stage.url, tmp_path, sshd, ssh=ssh)


@pytest.mark.campaign
def test_mysql_verifies_the_real_name(certified, ssh):
    authority, certificate, key = certified
    with MySqlServer(settings={"ssl_cert": certificate, "ssl_key": key}) as server:
        url = f"{server.url()}?ssl-mode=verify_identity&ssl-ca={authority.path}"
        assert open_source(SourceSpec("main", inside(url), ssh=ssh)).tables() == []
        with pytest.raises(TailraceError, match="not trusted"):
            open_source(SourceSpec("main", url, ssh=ssh)).tables()


def test_postgres_as_source_and_sink_verifies_the_real_name(certified, sshd, ssh, tmp_path):
    authority, certificate, key = certified
    settings = {"ssl": "on", "ssl_cert_file": certificate, "ssl_key_file": key, "fsync": "off"}
    with PostgresServer(settings=settings) as server:
        stage = server.stage("shop")
        url = f"{stage.url}?sslmode=verify-full&sslrootcert={authority.path}"
        follow(stage, url, tmp_path, sshd, ssh=ssh)
        write(SinkSpec("copy", inside(url), owner=OWNER, ssh=ssh))
        with pytest.raises(TailraceError, match="does not match host name"):
            write(SinkSpec("copy", url, owner=OWNER, ssh=ssh))


@pytest.mark.campaign
def test_sqlserver(sqlserver, sshd, ssh, tmp_path):
    follow(stage := sqlserver.stage(unique()), stage.url, tmp_path, sshd, ssh=ssh)


def test_sqlserver_reads_large_values_and_verifies_the_real_name(sqlserver, ssh, monkeypatch):
    from tailrace.sources.sqlserver.session import Session  # once the fixture has loaded the driver
    from tailrace.sources.sqlserver.settings import parse

    with StandIn(INSIDE) as server:
        monkeypatch.setenv("SSL_CERT_FILE", str(server.folder / "authority.pem"))
        url = f"sqlserver://sa:{PASSWORD}@{HOST}:{server.port}/master"
        with Session(parse(SourceSpec("main", inside(url), ssh=ssh)), "master") as session:
            assert session.row(f"SELECT N'{'x' * 300_000}'") == ("x" * 300_000,)
        with pytest.raises(TailraceError, match="does not match host name"):
            Session(parse(SourceSpec("main", url, ssh=ssh)), "master")


@pytest.mark.campaign
def test_dynamodb(moto, sshd, ssh, tmp_path):  # noqa: F811
    moto.create(name := unique(), id="S")
    moto.client.put_item(TableName=name, Item={"id": {"S": "snapshot"}})
    with Follower(tmp_path, inside(moto.url(name)), ssh=ssh) as follower:
        follower.settle()
        moto.client.put_item(TableName=name, Item={"id": {"S": "log"}})
        follower.catch_up()
    assert sorted(row[0] for row in follower.rows(TableId(REGION, name))) == ["log", "snapshot"]
    closed = f"dynamodb://{REGION}/{name}?endpoint=http://{INSIDE}:{free_port()}"
    with pytest.raises(Unavailable, match=f"SSH server .* cannot reach {INSIDE}"):
        open_source(SourceSpec("main", closed, ssh=ssh)).tables()


@pytest.fixture
def broker(broker):
    """Clients that are left would go on connecting, and later tests count what sshd is asked."""
    yield broker
    disconnect()
    gc.collect()


def test_kafka_goes_through_it_to_advertised_addresses_too(broker, sshd, ssh, track):
    topic, port = Topic(broker), broker.server.port
    broker.topics()
    start = len(sshd.forwarded())
    with forwarding(sshd, port):
        feed = send(track, topic, ssh)
    assert {f"{INSIDE}:{port}", f"{HOST}:{port}"} <= set(sshd.forwarded()[start:])
    sshd.kill()
    sshd.start()
    feed.commit(ORDERS)
    feed.send()
    feed.assert_complete(across_tables=False)


def test_kafka_verifies_the_real_name_and_tells_of_the_tunnel(broker, ssh, monkeypatch):
    server = broker.server
    monkeypatch.setenv("PW", server.password)
    url, tls = f"kafka://{USER}@{server.addresses['SASL_SSL']}", str(server.authority.path)
    assert "may not write" in problems(url, ssh, Secret("PW"), tls_ca=tls)  # its ACLs, so TLS has passed
    assert "certificate verify failed" in problems(inside(url), ssh, Secret("PW"), tls_ca=tls)
    assert "is unknown: it is ssh-ed25519 SHA256:" in problems(broker.url, replace(ssh, host_keys=()))
    assert "cannot reach" in problems(f"kafka://{INSIDE}:{free_port()}", ssh)


def test_a_schema_registry(broker, certified, ssh):
    with WebServer(lambda _: (200, b'["AVRO"]'), certified[0]) as server:
        options = {"format": "flat-avro", "registry_ca": str(certified[0].path)}
        assert not problems(broker.url, ssh, registry=inside(server.url), **options)
        assert "cannot be trusted" in problems(broker.url, ssh, registry=server.url, **options)
    assert len(server.requests) == 1


def test_a_webhook(certified, sshd, ssh, track):
    tls = str(certified[0].path)
    with WebServer(authority=certified[0]) as server, forwarding(sshd, server.server_port):
        send(track, Destination(server.url, tls_ca=tls), ssh)
        assert "cannot be trusted" in problems(server.url, ssh, tls_ca=tls)
    assert sum(request.body.count(b'"insert"') for request in server.requests) == 2


@pytest.mark.campaign
def test_bigquery(emulated, ssh):  # noqa: F811
    write(SinkSpec("copy", inside(emulated.url), owner=OWNER, ssh=ssh))


@pytest.fixture
def hidden(s3, minio, monkeypatch):
    """A bucket that only the tunnel reaches."""
    monkeypatch.setattr(routes, "_routes", {})
    monkeypatch.setenv("AWS_ENDPOINT_URL", f"http://{INSIDE}:{minio.port}")
    return s3


@pytest.mark.parametrize("scheme", ["delta", "iceberg"])
def test_a_lake_in_a_bucket(hidden, ssh, scheme):
    spec = SinkSpec("lake", f"{scheme}:{hidden}/lake", owner=OWNER, ssh=ssh)
    assert open_sink(spec).check() == []
    driver = write(spec)
    copy = driver.copy()
    routes._routes.clear()  # as on an executor that has not seen the sink
    assert len(driver.read(copy)) == 2
    assert routes.tunnel_to(f"{hidden}/lake/a") == ssh and not routes.tunnel_to(f"{hidden}/lake-journal/a")


def test_files_in_a_bucket(hidden, minio, ssh, track):
    send(track, Folder(f"{hidden}/archive"), ssh)
    assert len(list((minio.data / hidden.removeprefix("s3://")).glob("archive/*/**/*.jsonl"))) == 2


def test_a_rest_catalog_and_its_files(hidden, minio, certified, ssh, monkeypatch):
    """The catalog is a stand-in that knows two requests."""
    answers = {"/v1/config": {"defaults": {}, "overrides": {}}, "/v1/namespaces": {"namespaces": []}}
    monkeypatch.setenv("REQUESTS_CA_BUNDLE", str(certified[0].path))
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    with WebServer(lambda request: (200, json.dumps(answers[request.path]).encode()), certified[0]) as server:
        properties = (("uri", inside(server.url)), ("s3.endpoint", f"http://{INSIDE}:{minio.port}"))
        properties += (("s3.region", "us-east-1"), ("s3.resolve-region", "false"))
        assert catalog.check(properties, ssh) == []
        assert "CERTIFICATE_VERIFY_FAILED" in catalog.check((("uri", server.url),), ssh)[0].problem
    assert [request.path for request in server.requests] == list(answers)
    with catalog._using(properties, ssh) as rest:
        store = FileIOStore(rest._load_file_io(location=hidden))
    with store.create(f"{hidden}/file") as file:
        file.write(b"rows")
    with store.open(f"{hidden}/file") as file:
        assert file.read() == b"rows"


@pytest.mark.parametrize(
    ("kind", "url"),
    [
        (SourceSpec, "mysql://u@{}/shop"),
        (SourceSpec, "postgres://u@{}/shop"),
        (SourceSpec, "vitess://{}/shop"),
        (SourceSpec, "sqlserver://u@{}/shop"),
        (SourceSpec, f"dynamodb://{REGION}/orders?endpoint=https://{{}}"),
        (SinkSpec, "postgres://u@{}/shop"),
        (SinkSpec, "bigquery://made-up-project/d?endpoint=http://{}"),
        (SinkSpec, "kafka://{}"),
        (SinkSpec, "https://{}"),
        (SinkSpec, "delta:s3://bucket/lake"),
        (SinkSpec, "files:s3://bucket/archive"),
        (SinkSpec, "iceberg:"),
    ],
)
def test_refused_forwarding_is_told_and_nothing_goes_around_it(kind, url, strict, aws, monkeypatch, request):  # noqa: F811
    if url.startswith("sqlserver"):
        request.getfixturevalue("sqlserver")  # which loads the driver
    monkeypatch.setattr(routes, "_routes", {})
    with socket.create_server((HOST, 0)) as target:
        address = f"{HOST}:{target.getsockname()[1]}"
        monkeypatch.setenv("AWS_ENDPOINT_URL", f"https://{address}")
        for name in ("NO_PROXY", "no_proxy"):
            monkeypatch.setenv(name, f"*,{HOST}")
        options = {"options": {"iceberg_catalog": {"uri": f"https://{address}"}}} if url == "iceberg:" else {}
        spec = kind("main", url.format(address), owner=OWNER, ssh=through(strict), **options)
        opener = open_source if kind is SourceSpec else open_stream if is_stream(url) else open_sink
        try:
            said = [f"{finding.problem} {finding.fix}" for finding in opener(spec).check()]
        except TailraceError as error:
            said = [str(error)]
        assert f"does not let tunnel connect to {address}" in said[0] and "PermitOpen" in said[0]
        target.setblocking(False)
        with pytest.raises(BlockingIOError):
            target.accept()


@pytest.mark.campaign
def test_the_example_on_spark(shop, sshd, tmp_path, monkeypatch, run):
    """On a supplied session, whose workers have the key only if it is sent to them."""
    shop.create("t", "id BIGINT PRIMARY KEY")
    settings = {"SOURCE_URL": inside(shop.url), "LAKE": tmp_path / "lake", "BASTION": HOST}
    settings |= {"BASTION_PORT": sshd.port, "BASTION_KEY": sshd.key_file.read_text()}
    for name, value in (settings | {"BASTION_HOST_KEY": sshd.host_keys["ed25519"]}).items():
        monkeypatch.setenv(name, str(value))
    given = ["-c", str(EXAMPLES / "ssh/tailrace.yaml"), "--journal", "journal"]
    for number in range(2):
        shop.run(f"INSERT INTO t VALUES ({number})")
        run("run", *given, "--once")
    run("verify", "--journal", "journal")
    assert DeltaTable(tmp_path / "lake" / shop.database / "t").count() == 2
    secret = sshd.key_file.read_bytes().splitlines()[3]
    assert not any(secret in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
