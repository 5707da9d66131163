import os

import pytest

from tailrace.model.errors import TailraceError
from tailrace.sandbox import NotInstallable, conda
from tailrace.sandbox.java import ensure_java


@pytest.fixture
def jdk(tmp_path, monkeypatch):
    """Makes a launcher that reports a version, on a machine that has no other Java."""
    monkeypatch.setenv("JAVA_HOME", "")
    monkeypatch.setenv("PATH", str(tmp_path / "bin"))

    def jdk(version):
        (tmp_path / "bin").mkdir()
        said = f"java.home = {tmp_path}\njava.specification.version = {version}"
        (tmp_path / "bin/java").write_text(f"#!/bin/sh\necho '{said}' >&2\n")
        (tmp_path / "bin/java").chmod(0o755)
        return tmp_path

    return jdk


def test_the_one_on_the_path(jdk):
    home = jdk("21")
    assert ensure_java() == home
    assert os.environ["JAVA_HOME"] == str(home)


def test_a_bad_java_home(jdk, monkeypatch, tmp_path):
    monkeypatch.setenv("JAVA_HOME", str(tmp_path))
    with pytest.raises(TailraceError, match=r"has no working bin/java.*unset it"):
        ensure_java()
    jdk("1.8")
    with pytest.raises(TailraceError, match="holds Java 8, and Spark needs Java 17 or 21"):
        ensure_java()
    (tmp_path / "release").write_text('JAVA_VERSION="17.0.15"\n')
    assert ensure_java() == tmp_path


def test_one_is_installed_beside_an_old_one(jdk, monkeypatch, tmp_path, capsys):
    jdk("11")
    monkeypatch.setattr(conda, "install", lambda *_: tmp_path / "prefix")
    assert ensure_java() == tmp_path / "prefix/lib/jvm"
    assert "the one on PATH is Java 11" in capsys.readouterr().err


def test_none_to_be_had(jdk, monkeypatch):
    def offline(*_):
        raise NotInstallable("No network")

    monkeypatch.setattr(conda, "install", offline)
    with pytest.raises(NotInstallable, match=r"this machine has none\. No network\. Install Java 21"):
        ensure_java()
