import pytest

from tailrace.retention import compactor
from tests.gateway.support import Feed


@pytest.fixture(autouse=True)
def at_once(monkeypatch):
    """Whatever may be compacted is, with no grace."""
    monkeypatch.setattr(compactor, "LEAST_SECONDS", 0.0)
    monkeypatch.setattr(compactor, "_OVERDUE_SECONDS", 0.0)


@pytest.fixture
def feed(tmp_path):
    return Feed(tmp_path)
