import json

import pytest

from tailrace.cli.setup import Arguments, begin, configure
from tailrace.config import Config
from tailrace.config.serving import overridden
from tailrace.model.errors import ConfigError
from tailrace.model.routes import Route
from tailrace.model.spec import Secret, ServeSpec, User
from tailrace.model.style import Style
from tailrace.plugins import open_stream

SOURCE = "source: mysql://h\n"
SERVE = """\
serve:
  listen: 0.0.0.0:9093
  advertise: cdc.example.com:443
  format: Debezium_Avro
  topic_prefix: erp
  tombstones: no
  route: {from: "shop.*", to: shop}
  tls: {certificate: cert.pem, key: ./key.pem}
  users:
    alice: {password: hunter2, topics: "erp.a*, shop"}
    bob: {password: "${BOB}"}
"""


def test_every_key_of_the_gateway_is_stored_but_for_its_passwords(loaded, tmp_path, monkeypatch):
    monkeypatch.setenv("BOB", "swordfish")
    config = loaded(SERVE)
    assert config.serve == ServeSpec(
        "0.0.0.0:9093",
        "cdc.example.com:443",
        Style("debezium-avro", (Route("shop.*", "shop"),), "erp", tombstones=False),
        f"{tmp_path}/conf/cert.pem",
        f"{tmp_path}/conf/key.pem",
        (
            User("alice", Secret("TAILRACE_SERVE_USERS_ALICE_PASSWORD"), ("erp.a*", "shop")),
            User("bob", Secret("BOB")),
        ),
    )
    stored = json.dumps(config.to_json())
    assert Config.from_json(json.loads(stored)) == config
    assert "hunter2" not in stored and config.secrets() == {}  # no executor needs them


@pytest.mark.parametrize(
    ("text", "listen"),
    [
        ("", "127.0.0.1:9092"),
        ("{}", "127.0.0.1:9092"),
        ("19092", "127.0.0.1:19092"),
        ("':19092'", "127.0.0.1:19092"),
        ("{listen: '[::1]:1'}", "[::1]:1"),
        ("{listen: kafka://localhost:1}", "localhost:1"),
    ],
)
def test_the_gateway_is_on_loopback_unless_a_host_is_named(loaded, text, listen):
    assert loaded(f"{SOURCE}serve: {text}").serve == ServeSpec(listen)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("serve: {listen: x}", "not a host and a port"),
        ("serve: {listen: 'h:70000'}", "not a host and a port"),
        ("serve: {lisen: 1}", "Did you mean 'listen'?"),
        ("serve: {fromat: flat}", "Did you mean 'format'?"),
        ("serve: {format: debezum}", "Did you mean 'debezium'?"),
        ("serve: {format: [flat]}", "Expected one value"),
        ("serve: {format: maxwell, schemas: true}", "applies only to the format debezium"),
        ("serve: {tls: {certificate: c.pem}}", "The key 'key' is missing"),
        ("serve: {users: [alice]}", "Expected users by name"),
        ("serve:\n  users:", "Expected users by name"),
        ("serve:\n  tls:", "Expected 'key: value' lines"),
        ("serve: {users: {alice: {topics: a}}}", "The key 'password' is missing"),
        ("serve: {users: {alice: {password: ''}}}", "The password is empty"),
        ("serve: {users: {alice: {password: x, topics: []}}}", "No topic is named"),
        ("serve:\n users:\n  alice:\n   password: x\n   topics:", "No topic is named"),
        ("sink: {url: stdout, route: {to: 'a b'}}", "must be a topic's name"),
        ("sink: {url: stdout, mode: merge}", "applies only to a sink of tables"),
        ("sink: {url: stdout, python: 'a:B'}", "'url' is given too"),
    ],
)
def test_refusals(refused, text, message):
    assert message in refused(SOURCE + text)


def test_a_producer_is_named_by_its_class_and_found_beside_the_file(loaded, tmp_path):
    (sink,) = loaded(SOURCE + "sink: {python: 'acme.cdc:Producer', options: {q: [a, 3, '3', false]}}").sinks
    assert (sink.name, sink.url) == ("python", "python:acme.cdc:Producer")
    assert sink.options == {"options": {"q": ["a", 3, "3", False]}, "folder": f"{tmp_path}/conf"}


def test_a_sink_checks_its_format(loaded):
    (sink,) = loaded(SOURCE + "sink: {url: stdout, format: flat-avro}").sinks
    with pytest.raises(ConfigError, match="Use debezium or maxwell or flat or differential"):
        open_stream(sink)


def test_the_command_line_changes_the_gateways_format_but_not_its_topics():
    spec = ServeSpec(style=Style("debezium", (Route("*", "all"),), "erp", schemas=True))
    assert overridden(spec, None, "debezium") == spec
    picky = ServeSpec(style=Style(schemas=True, truncates=False, transaction_topic=True))
    assert overridden(picky, None, "debezium-avro").style == Style(
        "debezium-avro", truncates=False, transaction_topic=True
    )
    assert overridden(picky, None, "flat").style == Style("flat", truncates=False, tombstones=False)
    assert overridden(spec, "1", "maxwell") == ServeSpec(
        "127.0.0.1:1", style=Style("maxwell", spec.style.routes, "erp")
    )


def test_a_file_that_no_longer_has_serve_does_not_get_it_from_the_journal(tmp_path):
    (file := tmp_path / "t.yaml").write_text(SOURCE + "serve: 1")
    begin(configure(Arguments(file=file)))
    assert configure(Arguments(["mysql://h"])).serve == ServeSpec("127.0.0.1:1")
    file.write_text(SOURCE)
    assert configure(Arguments(file=file)).serve is None


@pytest.mark.parametrize(("key", "name"), [("headers", "X-Auth"), ("properties", "sasl.oauthbearer.config")])
def test_settings_that_may_hold_a_secret_are_kept_as_one(loaded, key, name):
    config = loaded(SOURCE + f"sink: {{url: 'https://h/', {key}: {{{name}: hunter2}}}}")
    assert config.sinks[0].options[key][name].reveal() == "hunter2"
    assert "hunter2" not in json.dumps(config.to_json())
