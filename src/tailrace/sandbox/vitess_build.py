"""Vitess's programs, built once from its Go module: it publishes no packages."""

from __future__ import annotations

import os
import shutil
import subprocess
import sys
from pathlib import Path

from tailrace.sandbox import NotInstallable, conda

VERSION = "0.24.4"  # Vitess 24.0.4

_PROGRAMS = ("vtgate", "vttablet", "vtctld", "vtctldclient")
_GO = "go1.21"  # the first that fetches the toolchain which a module asks for


def install() -> Path:
    """The folder that holds the programs."""
    return conda.cached(f"vitess-{VERSION}", _build) / "bin"


def _build(folder: Path) -> None:
    print(f"Building Vitess in {folder} (some minutes, only this once)", file=sys.stderr)
    # `go install` refuses Vitess's own go.mod, for its `exclude` line.
    (folder / "go.mod").write_text(f"module sandbox\n\ngo 1.21\n\nrequire vitess.io/vitess v{VERSION}\n")
    packages = [f"vitess.io/vitess/go/cmd/{program}" for program in _PROGRAMS]
    built = subprocess.run(
        ["nice", "-n", "15", _go(), "build", "-mod=mod", "-ldflags=-s -w", "-o", "bin/", *packages],
        cwd=folder,
        env={**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "auto", "GOWORK": "off"},
        capture_output=True,
        text=True,
    )
    if built.returncode:
        raise NotInstallable(
            f"Cannot build Vitess: {' '.join(built.stderr.splitlines()[-2:])[:300]}",
            "Check that this machine can reach a Go module proxy (GOPROXY) and has 5 GB of disk free.",
        )


def _go() -> str:
    if go := shutil.which("go"):
        tags = subprocess.run(
            [go, "list", "-f", "{{context.ReleaseTags}}", "runtime"], cwd="/", capture_output=True, text=True
        )
        if _GO in tags.stdout.strip("[]\n").split():
            return go
    return str(conda.install("go", ["go-nocgo>=1.21"]) / "bin/go")
