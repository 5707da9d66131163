import pytest

from tailrace.capture import feed
from tests.harness import Follower


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def follow(source, **settings):
        monkeypatch.setattr(feed, "open_source", lambda spec: source)
        return Follower(tmp_path, "memory:", **settings)

    return follow
