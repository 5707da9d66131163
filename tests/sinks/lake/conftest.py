import pytest

from tailrace.sinks.lake import clock, compaction
from tests.sinks.lake.lakes import KINDS, Lake


@pytest.fixture(params=KINDS)
def lake(request, tmp_path):
    return Lake(request.param, tmp_path)


@pytest.fixture
def delta(tmp_path):
    return Lake("delta", tmp_path)


@pytest.fixture
def iceberg(tmp_path):
    return Lake("iceberg", tmp_path)


@pytest.fixture
def marking(monkeypatch):
    """Mark the dead rows of small files too, instead of rewriting them."""
    monkeypatch.setattr(compaction, "TINY", 1)


@pytest.fixture
def wait(monkeypatch):
    """`wait(milliseconds)` moves the sinks' clock on."""
    real, offset = clock.now, [0]
    monkeypatch.setattr(clock, "now", lambda: real() + offset[0])
    return lambda milliseconds: offset.append(offset.pop() + milliseconds)
