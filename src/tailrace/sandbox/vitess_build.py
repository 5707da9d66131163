"""Vitess's programs, built once from its Go module: it publishes no packages."""

from __future__ import annotations

import os
import re
import shutil
import subprocess
import sys
from pathlib import Path

from tailrace.sandbox import NotInstallable, conda

VERSION = "0.24.4"  # Vitess 24.0.4

_MODULE = "vitess.io/vitess"
# Plug-ins for cloud backups, tracing and other topology stores: they would double the build.
_UNUSED = re.compile(
    r"plugin_((azblob|ceph|gcs|s3)backupstorage|consultopo|zk2topo|datadog|jaeger|statsd)\.go"
)
_PROGRAMS = ("vtgate", "vttablet", "vtctld", "vtctldclient")
_GO = "go1.21"  # the first that fetches the toolchain which a module asks for


def install() -> Path:
    """The folder that holds the programs."""
    return conda.cached(f"vitess-{VERSION}", _build) / "bin"


def _build(folder: Path) -> None:
    print(f"Building Vitess in {folder} (some minutes, only this once)", file=sys.stderr)
    program, source = _go(), folder / "source"

    def go(*arguments: str) -> str:
        done = subprocess.run(
            [program, *arguments],
            cwd=folder,
            env={**os.environ, "CGO_ENABLED": "0", "GOTOOLCHAIN": "auto", "GOWORK": "off", "GOGC": "400"},
            capture_output=True,
            text=True,
        )
        if done.returncode:
            raise NotInstallable(
                f"Cannot build Vitess: {' '.join(done.stderr.splitlines()[-2:])[:300]}",
                "Check that this machine can reach a Go module proxy (GOPROXY) and has 5 GB of disk free.",
            )
        return done.stdout

    # `go install` refuses Vitess's own go.mod, for its `exclude` line.
    (folder / "go.mod").write_text(f"module sandbox\n\ngo 1.21\n\nrequire {_MODULE} v{VERSION}\n")
    go("mod", "download", _MODULE)
    _copy_needed(Path(go("list", "-mod=mod", "-m", "-f", "{{.Dir}}", _MODULE).strip()), source)
    go("mod", "edit", f"-replace={_MODULE}=./{source.name}")
    packages = [f"{_MODULE}/go/cmd/{name}" for name in _PROGRAMS]
    go("build", "-mod=mod", "-gcflags=all=-dwarf=false", "-ldflags=-s -w", "-o", "bin/", *packages)
    shutil.rmtree(source)


def _copy_needed(module: Path, source: Path) -> None:
    """File by file, because the module's own folders are read-only."""
    for file in module.rglob("*"):
        if file.is_file() and not _UNUSED.fullmatch(file.name):
            copy = source / file.relative_to(module)
            copy.parent.mkdir(parents=True, exist_ok=True)
            shutil.copyfile(file, copy)


def _go() -> str:
    if go := shutil.which("go"):
        tags = subprocess.run(
            [go, "list", "-f", "{{context.ReleaseTags}}", "runtime"], cwd="/", capture_output=True, text=True
        )
        if _GO in tags.stdout.strip("[]\n").split():
            return go
    return str(conda.install("go", ["go-nocgo>=1.21"]) / "bin/go")
