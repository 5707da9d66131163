import pytest

from tailrace import plugins
from tailrace.capture import discovery, task
from tests.tenants import Tenants


@pytest.fixture
def tenants(tmp_path, monkeypatch):
    monkeypatch.setattr(discovery, "DISCOVERY_SECONDS", 0.1)
    monkeypatch.setattr(task, "IDLE_SECONDS", 0.2)

    def make(count, tasks=2, place=tmp_path):
        made = Tenants(place, count, tasks)
        monkeypatch.setattr(plugins, "_open", made.open_source)
        return made

    return make
