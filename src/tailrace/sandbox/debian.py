"""Programs that conda-forge lacks, unpacked from the system's apt sources into the cache. Needs no root."""

from __future__ import annotations

import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

from tailrace.sandbox import NotInstallable, conda


def unpack(name: str, packages: Sequence[str]) -> Path:
    """A folder laid out like `/`, with `packages` and those of their dependencies that the system lacks."""

    def refusal(reason: str) -> NotInstallable:
        wanted = ", ".join(packages)
        return NotInstallable(f"Cannot get {wanted} through apt: {reason}", f"Install {name} yourself.")

    def run(*command: str | Path) -> None:
        done = subprocess.run(command, capture_output=True, text=True)
        if done.returncode:
            raise refusal(" ".join(done.stderr.split())[-300:])

    def build(root: Path) -> None:
        print(f"Unpacking {', '.join(packages)} into {root} (only this once)", file=sys.stderr)
        work = root / "apt"
        for folder in ("lists/partial", "archives/partial"):
            (work / folder).mkdir(parents=True)
        options = (f"Dir::State::lists={work}/lists", f"Dir::Cache={work}", "Debug::NoLocking=1")
        apt = ["apt-get", "-qq", *(f"-o{option}" for option in options)]
        run(*apt, "update")
        run(*apt, "install", "--download-only", "--reinstall", "--no-install-recommends", *packages)
        for package in work.glob("archives/*.deb"):
            run("dpkg-deb", "--extract", package, root)
        shutil.rmtree(work)

    if not shutil.which("apt-get"):
        raise refusal("this system has no apt-get")
    return conda.cached(f"debian-{name.lower()}", build)
