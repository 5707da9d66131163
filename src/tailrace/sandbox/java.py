"""Finds a Java that Spark runs on, or installs one."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tailrace.model.errors import TailraceError
from tailrace.sandbox import NotInstallable, conda

SUPPORTED = (17, 21)


def ensure_java() -> Path:
    """Set JAVA_HOME to a supported Java and return it. One that the user has set is never overridden."""
    if chosen := os.environ.get("JAVA_HOME"):
        found = _inspect(Path(chosen, "bin", "java"))
        if found and found[0] in SUPPORTED:
            return Path(chosen)
        problem = f"holds Java {found[0]}" if found else "has no working bin/java"
        raise TailraceError(
            f"JAVA_HOME is {chosen}, which {problem}, and Spark needs Java 17 or 21",
            "Point JAVA_HOME at one of those, or unset it and Tailrace will find or install one.",
        )
    on_path = shutil.which("java")
    found = _inspect(Path(on_path)) if on_path else None
    if found and found[0] in SUPPORTED:
        home = found[1]
    else:
        home = _install(f"the one on PATH is Java {found[0]}" if found else "this machine has none")
    os.environ["JAVA_HOME"] = str(home)
    return home


def _install(lack: str) -> Path:
    need = f"Spark needs Java 17 or 21 and {lack}"
    try:
        home = conda.install("openjdk-21", ["openjdk=21"]) / "lib" / "jvm"
    except NotInstallable as error:
        remedy = "Install Java 21 (on Debian or Ubuntu: apt install default-jre-headless) or set JAVA_HOME."
        raise NotInstallable(f"{need}. {error.cause}", remedy) from error
    print(f"{need}: using {home}", file=sys.stderr)
    return home


def _inspect(java: Path) -> tuple[int, Path] | None:
    """A launcher's major version and home, or None if it does not run."""
    home = java.resolve().parent.parent
    try:
        # Reading the `release` file saves starting a JVM; a wrapper script has none.
        if os.access(java, os.X_OK) and (home / "release").is_file():
            release = (home / "release").read_text(errors="replace")
            if version := re.search(r'^JAVA_VERSION="(?:1\.)?(\d+)', release, re.MULTILINE):
                return int(version[1]), home
        command = [str(java), "-XshowSettings:properties", "-version"]
        said = subprocess.run(command, capture_output=True, text=True, errors="replace", timeout=60).stderr
    except (OSError, subprocess.TimeoutExpired):
        return None
    version = re.search(r"java\.specification\.version = (?:1\.)?(\d+)", said)
    reported = re.search(r"java\.home = (.+)", said)
    return (int(version[1]), Path(reported[1])) if version and reported else None
