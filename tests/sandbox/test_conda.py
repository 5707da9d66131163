import threading
import time
from concurrent.futures import ThreadPoolExecutor

import pytest

from tailrace.model.errors import TailraceError
from tailrace.sandbox import NotInstallable, conda
from tests.servers import need


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch):
    monkeypatch.setenv("TAILRACE_CACHE", str(tmp_path / "cache"))


def test_rivals_build_once_and_see_it_whole():
    builds, together = [], threading.Barrier(4)

    def build(folder):
        builds.append(folder)
        time.sleep(0.1)
        (folder / "program").write_text("whole")

    def use(_):
        together.wait()
        return (conda.cached("x", build) / "program").read_text()

    with ThreadPoolExecutor(4) as threads:
        assert list(threads.map(use, range(4))) == ["whole"] * 4
    assert len(builds) == 1


def test_an_interrupted_build_starts_again_from_empty():
    def interrupted(folder):
        (folder / "half").touch()
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        conda.cached("x", interrupted)
    folder = conda.cached("x", lambda folder: (folder / "whole").touch())
    assert [path.name for path in folder.iterdir()] == ["whole"]


def test_an_unusable_cache(tmp_path):
    (tmp_path / "cache").touch()
    with pytest.raises(TailraceError, match="Set TAILRACE_CACHE"):
        conda.cached("x", print)


@pytest.mark.parametrize(("required", "outcome"), [("", pytest.skip), ("1", pytest.fail)])
def test_what_cannot_be_installed(monkeypatch, required, outcome):
    async def offline(*_):
        raise ConnectionError("no\nroute")

    monkeypatch.setattr(conda, "_install", offline)
    monkeypatch.setenv("TAILRACE_REQUIRE_SERVERS", required)
    with pytest.raises(NotInstallable, match="Cannot install x=1 from conda-forge: no route"):
        conda.install("x", ["x=1"])
    with pytest.raises((pytest.skip.Exception, pytest.fail.Exception), match="x=1") as caught:
        need(lambda: conda.install("x", ["x=1"]))
    assert caught.type is outcome.Exception
