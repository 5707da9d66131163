"""Jars from Maven Central, for the peers that tests and benchmarks run. The product itself needs none."""

from __future__ import annotations

import hashlib
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tailrace.sandbox import NotInstallable, conda
from tailrace.sandbox.java import ensure_java

_PLUGIN = "org.apache.maven.plugins:maven-dependency-plugin:3.6.1"
_POM = """<project xmlns="http://maven.apache.org/POM/4.0.0">
<modelVersion>4.0.0</modelVersion>
<groupId>tailrace</groupId><artifactId>jars</artifactId><version>1</version>
<dependencies>{}</dependencies>
</project>
"""
_DEPENDENCY = "<dependency><groupId>{}</groupId><artifactId>{}</artifactId><version>{}</version></dependency>"


def jars(*coordinates: str) -> list[Path]:
    """The jars of each `group:artifact:version` and all that they need at run time, in class path order."""
    for coordinate in coordinates:
        if not re.fullmatch(r"[\w.-]+:[\w.-]+:[\w.+-]+", coordinate):
            raise NotInstallable(f"{coordinate!r} is not a Maven coordinate", "Write group:artifact:version.")
    digest = hashlib.sha256("\n".join(coordinates).encode()).hexdigest()[:12]
    folder = conda.cached(f"jars-{digest}", lambda folder: _resolve(folder, coordinates))
    found = _class_path(folder)
    if not all(jar.is_file() for jar in found):  # the repository has been cleared
        _resolve(folder, coordinates)
    return _class_path(folder)


def _class_path(folder: Path) -> list[Path]:
    return [Path(jar) for jar in (folder / "classpath").read_text().strip().split(os.pathsep) if jar]


def _resolve(folder: Path, coordinates: tuple[str, ...]) -> None:
    wanted = ", ".join(coordinates)
    ensure_java()
    mvn = shutil.which("mvn") or str(conda.install("maven", ["maven=3"]) / "bin" / "mvn")
    print(f"Fetching {wanted} with Maven (only this once)", file=sys.stderr)
    (folder / "pom.xml").write_text(
        _POM.format("".join(_DEPENDENCY.format(*c.split(":")) for c in coordinates))
    )
    command = [
        mvn,
        "--batch-mode",
        "--quiet",
        "--update-snapshots",  # or Maven remembers a failure for a day
        # Not ~/.m2, where a POM left without its jar breaks Spark's own resolver.
        f"-Dmaven.repo.local={conda.cache_folder() / 'maven-repository'}",
        f"{_PLUGIN}:build-classpath",
        "-DincludeScope=runtime",
        "-Dmdep.outputFile=classpath",
    ]
    try:
        done = subprocess.run(
            command, cwd=folder, capture_output=True, text=True, errors="replace", timeout=1800
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        raise NotInstallable(
            f"Cannot run Maven to fetch {wanted}: {error}", "Check that `mvn` works."
        ) from None
    if done.returncode:
        said = re.sub(r"\x1b\[\d*m", "", done.stdout + done.stderr).strip()
        reason = next((line for line in said.splitlines() if "ERROR" in line), said)
        raise NotInstallable(
            f"Cannot fetch {wanted} with Maven: {' '.join(reason.removeprefix('[ERROR]').split())[:300]}",
            "Check the coordinates, and that this machine can reach Maven Central.",
        )
