import pickle
import socket
import sys
import threading
from types import SimpleNamespace

import psutil
import pytest
import yaml

from tailrace.cli.serving import beside
from tailrace.sandbox.process import HOST, listening
from tests.command import Instance
from tests.gateway.support import TOPIC, Feed, Gateway, ids, take
from tests.harness import eventually


def setup_of(gateway):
    return SimpleNamespace(journal=gateway.journal, config=SimpleNamespace(serve=gateway.spec))


def children():
    family = (child for child in psutil.Process().children() if child.status() != psutil.STATUS_ZOMBIE)
    return [child for child in family if "tailrace.gateway.child" in child.cmdline()]


def test_the_gateway_waits_for_its_port_is_started_again_and_frees_it(tmp_path):
    feed, stop = Feed(tmp_path), threading.Event()
    gateway = Gateway(feed.journal)
    feed.insert([1])
    thread = threading.Thread(target=beside, args=(setup_of(gateway), stop.is_set, gateway.said.append))
    try:
        with socket.create_server((HOST, gateway.port)):
            thread.start()
            eventually(lambda: gateway.said)
        with gateway.consumer() as consumer:
            consumer.subscribe([TOPIC])
            assert ids(take(consumer, 1)) == [1]
            consumer.commit(asynchronous=False)
            (child,) = children()
            child.kill()
            feed.insert([2])
            assert ids(take(consumer, 1)) == [2]
    finally:
        stop.set()
        thread.join()
    assert not listening(gateway.port) and not children()
    for line, words in zip(gateway.said, ["in use", "Serving", "ended with code -9", "Serving"], strict=True):
        assert words in line


def test_the_gateway_does_not_outlive_a_parent_that_is_killed(tmp_path):
    gateway = Gateway(Feed(tmp_path / "journal").journal)
    (tmp_path / "setup").write_bytes(pickle.dumps(setup_of(gateway)))
    script = (
        "import pickle, tailrace.cli.serving as s; s.beside(pickle.load(open('setup', 'rb')), bool, print)"
    )
    with Instance(tmp_path, command=[sys.executable, "-c", script]) as parent:
        eventually(lambda: listening(gateway.port))
        assert len(parent.family()) == 2
        parent.process.kill()
        eventually(lambda: not parent.family())


@pytest.mark.campaign
def test_run_serves_mysql_and_takes_up_a_changed_file_and_serve_goes_on_alone(tmp_path, shop):
    shop.create("t", "id BIGINT PRIMARY KEY")
    shop.run("INSERT INTO t VALUES (1)")
    gateway, topic = Gateway(None), f"main.{shop.database}.t"
    login = {"security_protocol": "sasl_plaintext", "sasl_mechanism": "PLAIN", "sasl_username": "ann"}

    def configure(password):
        serve = {"listen": gateway.address, "format": "flat", "users": {"ann": {"password": password}}}
        (tmp_path / "tailrace.yaml").write_text(yaml.safe_dump({"source": shop.url, "serve": serve}))

    def read(password, count):
        quick = {"topic_metadata_refresh_interval_ms": 200}
        with gateway.consumer("g", sasl_password=password, **login, **quick) as consumer:
            eventually(lambda: topic in consumer.list_topics(timeout=60).topics)
            consumer.subscribe([topic])
            return ids(take(consumer, count))

    configure("first-secret")
    with Instance(tmp_path, "run") as run:
        eventually(lambda: "Serving" in run.output())
        assert read("first-secret", 1) == [1]
        shop.run("INSERT INTO t VALUES (2), (3)")
        configure("second-secret")
        eventually(lambda: run.output().count("Serving") == 2)
        assert read("second-secret", 1) == [2]
        assert run.interrupt() == 0
        assert not listening(gateway.port)
    with Instance(tmp_path, "serve") as serve:
        eventually(lambda: serve.output().count("Serving") == 3)
        with gateway.consumer("g", sasl_password="second-secret", **login) as consumer:
            consumer.subscribe([topic])
            assert ids(take(consumer, 1)) == [3]
        assert serve.interrupt() == 0
    assert "Traceback" not in serve.output() and "-secret" not in serve.output()
