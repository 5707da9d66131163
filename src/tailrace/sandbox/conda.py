"""Programs from conda-forge, installed once into a cache that any number of processes share."""

from __future__ import annotations

import asyncio
import fcntl
import hashlib
import os
import shutil
import sys
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tailrace.model.errors import TailraceError
from tailrace.sandbox import NotInstallable


def cache_folder() -> Path:
    """Root's cache is outside its home, which the ordinary user who runs its servers cannot read."""
    if chosen := os.environ.get("TAILRACE_CACHE"):
        return Path(chosen).absolute()
    if os.geteuid() == 0:
        return Path("/var/cache/tailrace")
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache").absolute() / "tailrace"


def cached(name: str, build: Callable[[Path], object]) -> Path:
    """The cache's folder `name`, which `build` fills if no earlier call finished doing so.

    It is built in place, for a conda prefix cannot be moved. A marker beside it says that it is whole.
    """
    folder = cache_folder() / name
    whole = folder.with_name(f"{folder.name}.whole")
    if whole.exists() and folder.is_dir():
        return folder
    mask = os.umask(0o022)  # servers may run as another user
    try:
        folder.parent.mkdir(parents=True, exist_ok=True)
        with open(folder.with_name(f"{folder.name}.lock"), "w") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            if not (whole.exists() and folder.is_dir()):
                whole.unlink(missing_ok=True)
                if folder.exists():
                    shutil.rmtree(folder)
                folder.mkdir()
                build(folder)
                whole.touch()
    except OSError as error:
        raise TailraceError(
            f"Cannot fill {folder}: {error.strerror or error}",
            "Set TAILRACE_CACHE to a writable folder with a few GB free.",
        ) from error
    finally:
        os.umask(mask)
    return folder


def install(name: str, specs: Sequence[str]) -> Path:
    """A prefix that holds the packages `specs`, such as `["mysql-server=8.4"]`. Programs are in `bin/`."""

    def build(prefix: Path) -> None:
        wanted = ", ".join(specs)
        print(f"Installing {wanted} from conda-forge into {prefix} (only this once)", file=sys.stderr)
        try:
            # In a thread of its own, because a notebook's main thread already runs an event loop.
            with ThreadPoolExecutor(1) as thread:
                thread.submit(asyncio.run, _install(prefix, specs)).result()
        except Exception as error:  # rattler's exceptions have no common root
            reason = " ".join(str(error).split())[:300]
            raise NotInstallable(
                f"Cannot install {wanted} from conda-forge: {reason}",
                "Check that this machine can reach conda-forge and that it has a build for this platform.",
            ) from error

    digest = hashlib.sha256("\n".join(sorted(specs)).encode()).hexdigest()[:8]
    return cached(f"{name}-{digest}", build)


async def _install(prefix: Path, specs: Sequence[str]) -> None:
    import rattler  # slow to load, and seldom needed

    downloads = cache_folder() / "downloads"
    records = await rattler.solve(
        ["conda-forge"],
        specs,
        gateway=rattler.Gateway(cache_dir=downloads / "index"),
        virtual_packages=rattler.VirtualPackage.detect(),
    )
    await rattler.install(records, prefix, cache_dir=downloads / "packages", show_progress=False)
