import os

import pytest

from tailrace.sandbox import NotInstallable
from tailrace.sandbox.maven import jars
from tests.servers import need


def test_a_jar_comes_with_those_that_it_needs():
    found = need(lambda: jars("junit:junit:4.13.2"))
    assert [jar.name for jar in found] == ["junit-4.13.2.jar", "hamcrest-core-1.3.jar"]
    assert all(jar.is_file() for jar in found)


def test_a_bad_coordinate_is_refused():
    with pytest.raises(NotInstallable, match="group:artifact:version"):
        jars("junit:junit:</version>")


def test_mavens_failure_is_one_line(tmp_path, monkeypatch):
    mvn = tmp_path / "mvn"
    mvn.write_text("#!/bin/sh\necho '[ERROR] Could not resolve dependencies'\necho '[ERROR] more'\nexit 1\n")
    mvn.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)
    monkeypatch.setenv("TAILRACE_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr("tailrace.sandbox.maven.ensure_java", lambda: None)
    with pytest.raises(NotInstallable, match=r"with Maven: Could not resolve dependencies\. Check"):
        jars("junit:junit:4.13.2")
