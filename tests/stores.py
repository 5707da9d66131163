"""Object stores that all tests share. `bucket` is the URL of an empty one on each in turn."""

import pytest

from tailrace import buckets
from tailrace.sandbox.azurite import AzuriteServer
from tailrace.sandbox.minio import MinioServer
from tests.gcs import GcsStandIn
from tests.servers import need

SERVERS = {"s3": "minio", "gcs": "gcs", "azure": "azurite"}


def use(server, monkeypatch):
    """Lead this process and its children to `server`, whatever the developer has set. Gives a new bucket."""
    for name in buckets.environment():
        monkeypatch.delenv(name)
    for name, value in server.environment().items():
        monkeypatch.setenv(name, value)
    server.start()  # a failed test may have left it stopped
    return server.bucket()


@pytest.fixture(scope="session")
def minio():
    with need(MinioServer) as server:
        yield server


@pytest.fixture(scope="session")
def old_minio():
    """It takes If-None-Match and ignores it."""
    with need(lambda: MinioServer("2023.08")) as server:
        yield server


@pytest.fixture(scope="session")
def azurite():
    with need(AzuriteServer) as server:
        yield server


@pytest.fixture(scope="session")
def gcs():
    with GcsStandIn() as server:
        yield server


@pytest.fixture
def s3(minio, monkeypatch):
    """The URL of an empty bucket on MinIO, with the variables set that lead there."""
    return use(minio, monkeypatch)


@pytest.fixture
def gs(gcs, monkeypatch):
    """The same on the stand-in, which can also count requests and fail them."""
    gcs.faults.clear()
    return use(gcs, monkeypatch)


@pytest.fixture(params=SERVERS)
def bucket(request, monkeypatch):
    return use(request.getfixturevalue(SERVERS[request.param]), monkeypatch)
