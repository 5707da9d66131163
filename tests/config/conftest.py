import os
import textwrap
from unittest import mock

import pytest

from tailrace.config import load, secrets
from tailrace.model.errors import ConfigError


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(secrets, "_moved", {})
    others = {k: v for k, v in os.environ.items() if not k.startswith(("TAILRACE_SOURCE", "TAILRACE_SINK"))}
    with mock.patch.dict(os.environ, others, clear=True):
        yield
        monkeypatch.undo()  # here, or it would put back the secrets that a test deleted


@pytest.fixture
def loaded(tmp_path):
    """Load text or bytes as conf/t.yaml."""

    def loaded(content, **flags):
        path = tmp_path / "conf" / "t.yaml"
        path.parent.mkdir(exist_ok=True)
        path.write_bytes(content if isinstance(content, bytes) else textwrap.dedent(content).encode())
        return load(path.relative_to(tmp_path), **flags)

    return loaded


@pytest.fixture
def refused(loaded):
    """The one line that refuses a file."""

    def refused(content, **flags):
        with pytest.raises(ConfigError) as caught:
            loaded(content, **flags)
        return str(caught.value)

    return refused
