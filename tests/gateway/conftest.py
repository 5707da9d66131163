import pytest

from tests.gateway.support import Feed, Gateway


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path / "a journal")


@pytest.fixture
def served(feed):
    with Gateway(feed.journal) as gateway:
        yield gateway


@pytest.fixture
def client(served):
    with served.client() as client:
        yield client
