from contextlib import ExitStack, closing

import pytest

from tailrace.model.spec import Secret, SinkSpec
from tailrace.sinks.kafka import KafkaSink
from tailrace.sinks.kafka.sink import disconnect
from tests.kafka import unique


@pytest.fixture
def name():
    """What the test's topics, user and transactional id start with."""
    return unique()


@pytest.fixture
def sink(broker, name, monkeypatch):
    def sink(url=broker.url, password=None, owner="0" * 32, **options):
        monkeypatch.setenv("KAFKA_TEST_PASSWORD", password or "")
        options = {"transactional_id": f"{name}-progress", **options}
        secret = Secret("KAFKA_TEST_PASSWORD") if password else None
        return KafkaSink(SinkSpec("out", url, secret, options=options, owner=owner))

    return sink


@pytest.fixture
def claimed(sink):
    """A writer that has claimed. Its `mark` is what that gave."""
    with ExitStack() as stack:

        def claimed(*arguments, **options):
            writer = stack.enter_context(closing(sink(*arguments, **options).open()))
            writer.mark = writer.claim()
            return writer

        yield claimed


@pytest.fixture
def login(broker, name):
    """The arguments of a sink whose user may keep its progress, and nothing else yet."""
    broker.add_user(name, "s3cret pass:word")
    broker.permit(name, "TRANSACTIONAL_ID", f"{name}-progress", "WRITE")
    broker.permit(name, "TOPIC", f"{name}-progress", "READ", "WRITE")
    broker.create(f"{name}-progress", 1, {"cleanup.policy": "compact"})
    url = f"kafka://{name}@{broker.server.addresses['SASL_PLAINTEXT']}"
    return {"url": url, "password": "s3cret pass:word", "sasl": "scram-sha-256"}


@pytest.fixture(autouse=True)
def no_client_outlives_its_test():
    yield
    disconnect()
