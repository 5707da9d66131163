import pytest

from tailrace import plugins
from tests.harness import Follower


@pytest.fixture
def follow(tmp_path, monkeypatch):
    def follow(source, **settings):
        monkeypatch.setattr(plugins, "_open", lambda kind, spec: source)
        return Follower(tmp_path, "memory:", **settings)

    return follow
